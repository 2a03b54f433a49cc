#pragma once

#include <span>
#include <vector>

#include "strop/model.h"

namespace strop {

struct PatchSweep {
  std::vector<std::vector<Edit>> variants;  ///< the edits of each run
  std::vector<int> positions = {-1};        ///< whose logits are wanted; a negative one counts back from the end
  std::vector<TokenId> tokens{};            ///< likewise; empty: the whole vocabulary
  std::vector<TokenId> decoder_ids{};       ///< for an encoder-decoder model, whose source the prompt is
};

/// Writes row-major [variants, positions, tokens] of what Model::logits gives with each variant's edits. The variants
/// run in batches, and share the layers and positions that come before their first edit.
void patch_sweep(const Model& model, std::span<const TokenId> ids, const PatchSweep& sweep, std::span<float> out,
                 const Poll& poll = {});

}  // namespace strop

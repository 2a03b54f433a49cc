#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "models/model_graph.h"
#include "program/backend.h"

// What `strop sweep` and `strop bench layers` need to set a quantised model beside its original.
namespace strop {

/// Describes the checkpoint with exact weights and cache. Refuses one that is quantised already, and an
/// encoder-decoder.
ModelGraph describe_original(const Checkpoint& checkpoint);
/// Refuses a model whose matrices do not have the names and shapes of the original's.
void require_same_shape(const ModelGraph& original, const ModelGraph& model, const Checkpoint& checkpoint);

/// The value of a tap in one block, as in "hook_resid_post".
ValueId block_value(const ModelGraph& model, int layer, std::string_view hook);

/// Each of `values`, which are distinct, with a row for each token. There are at most Backend::kMaxRows tokens.
std::vector<std::vector<float>> compute_values(const ModelGraph& model, Backend& backend,
                                               std::span<const TokenId> tokens, std::span<const ValueId> values);

/// The mean over rows of |actual - expected| / |expected - base|, with zeros for an empty `base`. Rows count equally
/// because the first token's is often a thousand times larger than the rest.
double mean_row_error(std::span<const float> actual, std::span<const float> expected, std::size_t width,
                      std::span<const float> base = {});

}  // namespace strop

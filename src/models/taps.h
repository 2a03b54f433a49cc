#pragma once

#include <string>
#include <vector>

#include "program/ops.h"

namespace strop {

/// The stack of blocks that a value belongs to. A model without an encoder has only one.
enum class Stack { kOnly, kEncoder, kDecoder };

/// A name under which a value can be captured.
struct Tap {
  std::string name;
  ValueId value;
  Stack stack;
  bool alias;  ///< a module's path in transformers, and not a name of TransformerLens
};

struct ModuleOutput {
  std::string path;  ///< in transformers, below the block: "mlp", "self_attn.q_proj"
  ValueId value;     ///< what a forward hook on the module sees
};

/// The values of one block, as transformers computes them. Those that a block lacks stay absent.
struct BlockTaps {
  ValueId resid_pre = kAbsent;  ///< the block's input
  ValueId q = kAbsent;          ///< as projected: before QK-norm, scaling and RoPE
  ValueId k = kAbsent;
  ValueId v = kAbsent;
  ValueId z = kAbsent;          ///< input of the output projection
  ValueId attn_out = kAbsent;   ///< what is added to the residual, so after a post-norm
  ValueId resid_mid = kAbsent;  ///< that sum, before any norm
  ValueId cross_q = kAbsent;    ///< the same four for attention to an encoder's output
  ValueId cross_z = kAbsent;
  ValueId cross_attn_out = kAbsent;
  ValueId resid_mid_cross = kAbsent;
  ValueId mlp_pre = kAbsent;         ///< input of the activation function
  ValueId mlp_pre_linear = kAbsent;  ///< the up projection, if the MLP is gated
  ValueId mlp_post = kAbsent;        ///< input of the down projection
  ValueId expert_indices = kAbsent;  ///< the numbers of the chosen experts, best first
  ValueId expert_weights = kAbsent;  ///< what their outputs are multiplied by
  ValueId mlp_out = kAbsent;         ///< what is added to the residual
  ValueId resid_post = kAbsent;      ///< the block's output
  std::vector<ModuleOutput> modules;
};

/// Names a block's values. `path` is the block's own in transformers, without a leading "model." or "transformer.":
/// "layers.3", "encoder.block.0". It becomes an alias of resid_post.
void add_block_taps(std::vector<Tap>& taps, Stack stack, int layer, const std::string& path, const BlockTaps& block);

}  // namespace strop

#pragma once

#include <string>
#include <vector>

#include "program/ops.h"

namespace strop {

struct ModelGraph;

/// The stack of blocks that a value belongs to. A model without an encoder has only one.
enum class Stack { kOnly, kEncoder, kDecoder };

/// What a tap takes from the op that writes a value.
enum class TapPart {
  kWhole,
  kNormalized,  ///< of a norm: before its gain and bias
  kScores,      ///< of attention, like the next
  kPattern,
  kResult,  ///< of attention's output projection: each head's share, without the bias
};

/// A name under which a value can be captured.
struct Tap {
  std::string name;
  ValueId value;  ///< until add_tap_detours(), the output of the op that it is a part of
  Stack stack;
  bool alias = false;  ///< a module's path in transformers, and not a name of TransformerLens
  int heads = 0;       ///< if not 0, the columns are those of so many heads, one after another
  TapPart part = TapPart::kWhole;
  /// For a part, those of its Detour: a change to the value reaches the logits if `rejoined` is read in place of
  /// `replaced`.
  ValueId rejoined = kAbsent;
  ValueId replaced = kAbsent;
  /// For kResult, the projection's input, and what the block multiplies its output by.
  ValueId mixed = kAbsent;
  float scale = 1;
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
  ValueId rot_q = kAbsent;  ///< after RoPE
  ValueId rot_k = kAbsent;
  ValueId z = kAbsent;          ///< input of the output projection
  ValueId projected = kAbsent;  ///< its output, if that is not `attn_out`
  float projected_scale = 1;    ///< if a factor is all that makes it `attn_out`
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
  /// The outputs of the sublayers' norms, in their order: in a block with cross-attention, `ln3` is the MLP's.
  ValueId ln1 = kAbsent;
  ValueId ln2 = kAbsent;
  ValueId ln3 = kAbsent;
  ValueId ln1_post = kAbsent;  ///< of norms between a sublayer and its sum
  ValueId ln2_post = kAbsent;
  std::vector<ModuleOutput> modules;
};

/// `tokens` is what they add to the residual, so after any scaling.
void add_embedding_taps(ModelGraph& model, Stack stack, ValueId tokens, ValueId positions = kAbsent);
/// Names the values of the block that was written last. `path` is the block's own in transformers, without a leading
/// "model." or "transformer.": "layers.3", "encoder.block.0". It becomes an alias of resid_post.
void add_block_taps(ModelGraph& model, Stack stack, int layer, const std::string& path, const BlockTaps& block);
/// Takes the norm's output, and returns it.
ValueId add_final_norm_tap(ModelGraph& model, Stack stack, ValueId output);

}  // namespace strop

#pragma once

#include <string>

#include "models/decoder_builder.h"

// The parts that decoder-only models make their blocks from. Each reads its tensors and sets the block's taps.
namespace strop {

enum class QkNorm { kNone, kEachHead, kAllHeads };

struct AttentionSpec {
  Rotation rotation = {};
  float scale = 0;  ///< of the scores; 0 for the usual one
  bool input_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::kNone;
  bool has_sinks = false;
  std::string module = "self_attn";
  const char* query_norm = "q_norm";
  const char* key_norm = "k_norm";
  const char* output = "o_proj";
};

/// From `q_proj`, `k_proj` and `v_proj` to the output projection.
ValueId self_attention(BlockBuilder& block, ValueId x, const AttentionSpec& spec);
/// The same for a block that has set its taps `q`, `k` and `v`. The sigmoid of `gate` scales what the heads give.
ValueId attend_projections(BlockBuilder& block, const AttentionSpec& spec, ValueId gate = kAbsent);

struct MlpNames {
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};
inline constexpr MlpNames kNumberedMlpNames{.gate = "w1", .up = "w3", .down = "w2"};

struct MlpSpec {
  int width;
  Activation activation;
  bool bias = false;
  std::string module = "mlp";
  MlpNames names = {};
  const char* gate_up = nullptr;  ///< one module that holds the gate and then the up projection
};

ValueId gated_mlp(BlockBuilder& block, ValueId x, const MlpSpec& spec);

struct RouterSpec {
  std::string module = "mlp.gate";
  std::string stored_as = {};  ///< another name that a checkpoint may have for the module
  bool bias = false;
  Routing routing = {};  ///< whose `slots` come from the model's dimensions
};

/// The experts that each row takes, and their weights.
ValueId route_to_experts(BlockBuilder& block, ValueId x, const RouterSpec& spec);

/// Experts may be fused, in the tensors `gate_up_proj` and `down_proj` of `module`, or be a list of MLPs.
struct ExpertsSpec {
  Activation activation;
  Activation up_activation = Activation::kIdentity;
  std::string module = "mlp.experts";
  std::string list = {};  ///< if not `module`
  MlpNames names = {};    ///< within the list's entries
  /// Other names that a checkpoint may have for the fused tensors.
  std::string gate_up_stored_as = {};
  std::string down_stored_as = {};
  ExpertPart layout = {};  ///< of the fused tensors; the parts are filled in
  bool bias = false;       ///< only when fused
};

/// The weighted sum of the chosen experts' gated MLPs.
ValueId routed_experts(BlockBuilder& block, ValueId x, ValueId routes, const ExpertsSpec& spec);

struct ConvolutionSpec {
  std::string module;
  int taps;
  bool bias = false;
  Activation activation = Activation::kIdentity;
};

/// A causal nn.Conv1d with a group for each column.
ValueId short_convolution(BlockBuilder& block, ValueId x, const ConvolutionSpec& spec);
/// Completes the op with the module's `dt_bias` and `A_log`.
ValueId recurrent_scan(BlockBuilder& block, const std::string& module, Scan op);

}  // namespace strop

#pragma once

#include <string>

#include "weights/format.h"

namespace strop {

/// kAttention and kMlp are those of global layers, which is every layer of a model without windows.
enum class TensorClass {
  kSlidingAttention,
  kAttention,
  kSlidingMlp,
  kMlp,
  kExperts,
  kRecurrent,  ///< the projections of a layer that scans or convolves in place of attending
  kPleProjections,
  kPleTable,
  kEmbedding,
  kHead,
  kPositions,
  kGates,  ///< routers, and the narrow projections that steer a scan or a shared expert
  kAdapter,
};
constexpr int kTensorClasses = 13;

/// Such matrices are small, so shrinking them would buy nothing, and a policy cannot name them.
inline bool is_never_quantized(TensorClass kind) { return kind >= TensorClass::kPositions; }

/// As a policy spells it: "sliding_attention", "global_mlp", ...
const char* to_string(TensorClass kind);

inline TensorClass attention_class(bool sliding) {
  return sliding ? TensorClass::kSlidingAttention : TensorClass::kAttention;
}
inline TensorClass mlp_class(bool sliding) { return sliding ? TensorClass::kSlidingMlp : TensorClass::kMlp; }

/// What a matrix is to its model.
struct MatrixRole {
  /// Its module, as in "layers.3.mlp.up_proj": unique in the model, and the same however the checkpoint names things.
  std::string name;
  TensorClass kind;
  int layer = -1;  ///< the first number in the name; -1 outside the layers
  /// Of a head that is the embedding too: the embedding's name.
  std::string tied_name = {};
  WeightFormat original = WeightFormat::kF32;  ///< what holds the checkpoint's own values
};

}  // namespace strop

#pragma once

#include <optional>
#include <string_view>

#include "weights/format.h"

namespace strop {

enum class TensorClass { kAttention, kMlp, kEmbedding, kHead, kPositions };

/// Which format each class of tensor, and the KV cache, is held in.
class Policy {
 public:
  /// Takes the values of `--weights` and `--kv`. An empty `kv` is f32 with exact weights, else f16.
  Policy(std::string_view weights, std::string_view kv);

  WeightFormat format(TensorClass tensor, WeightFormat stored) const;
  WeightFormat kv() const { return kv_; }

 private:
  std::optional<WeightFormat> quantized_;
  WeightFormat kv_;
};

}  // namespace strop

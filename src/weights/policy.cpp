#include "weights/policy.h"

#include <string>

#include "base/error.h"

namespace strop {
namespace {

std::optional<WeightFormat> parse_weights(std::string_view name) {
  if (name == "exact") return std::nullopt;
  std::string valid = "exact";
  for (int index = 0; index < kWeightFormats; ++index) {
    const auto format = static_cast<WeightFormat>(index);
    if (info(format).is_float()) continue;
    if (name == info(format).name) return format;
    valid += fmt::format(", {}", info(format).name);
  }
  fail("unknown weights format \"{}\"; use one of {}", name, valid);
}

WeightFormat parse_kv(std::string_view name) {
  if (name == "f32") return WeightFormat::kF32;
  if (name == "f16") return WeightFormat::kF16;
  fail("unknown KV cache format \"{}\"; use f32 or f16", name);
}

}  // namespace

Policy::Policy(std::string_view weights, std::string_view kv) : quantized_(parse_weights(weights)) {
  const WeightFormat fallback = quantized_ ? WeightFormat::kF16 : WeightFormat::kF32;
  kv_ = kv.empty() ? fallback : parse_kv(kv);
}

WeightFormat Policy::format(TensorClass tensor, WeightFormat stored) const {
  // A position table is small and never multiplied, so shrinking it would buy nothing.
  if (!quantized_ || tensor == TensorClass::kPositions) return stored;
  // The head's error reaches the logits undamped.
  const bool vocabulary = tensor == TensorClass::kHead || tensor == TensorClass::kEmbedding;
  return vocabulary && *quantized_ == WeightFormat::kQ4 ? WeightFormat::kQ6 : *quantized_;
}

}  // namespace strop

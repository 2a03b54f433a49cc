#pragma once

namespace strop {

enum class Activation {
  kIdentity,
  kRelu,
  kSilu,
  kGelu,
  kGeluTanh,
  kTanh,
  kSigmoid,
  kClampedSwish,   ///< gpt-oss's gate: y * sigmoid(1.702 y), where y = min(x, kSwigluLimit)
  kClampedLinear,  ///< what that gate multiplies: x clamped to kSwigluLimit on both sides, plus 1
};

inline constexpr float kSwigluLimit = 7;

}  // namespace strop

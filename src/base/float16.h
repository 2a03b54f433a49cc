#pragma once

#include <cstdint>

namespace strop {

/// IEEE binary16.
struct F16 {
  std::uint16_t bits;
};

/// The upper half of a float.
struct BF16 {
  std::uint16_t bits;
};

// Always inlined, so that a copy compiled for one ISA is never linked into another's code.
[[gnu::always_inline]] inline float to_float(float value) { return value; }

[[gnu::always_inline]] inline float to_float(BF16 value) {
  return __builtin_bit_cast(float, std::uint32_t{value.bits} << 16);
}

[[gnu::always_inline]] inline float to_float(F16 value) {
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  // Multiplying by 2^112 moves the exponent's bias and normalises subnormals in one step.
  const auto scaled = __builtin_bit_cast(std::uint32_t, __builtin_bit_cast(float, magnitude << 13) * 0x1p112F);
  const std::uint32_t not_finite = magnitude >= 0x7C00U ? 0x7F800000U : 0U;
  return __builtin_bit_cast(float, scaled | not_finite | (value.bits & 0x8000U) << 16);
}

/// Rounds to nearest, ties to even; magnitudes from 65520 become infinity.
F16 to_f16(float value);
/// Rounds to nearest, ties to even.
BF16 to_bf16(float value);

}  // namespace strop

#include "base/float16.h"

#include <bit>
#include <cmath>

namespace strop {

F16 to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const float magnitude = std::fabs(value);
  std::uint32_t half = 0;
  if (std::isnan(value)) {
    half = 0x7E00;
  } else if (magnitude >= 65520.0F) {
    half = 0x7C00;
  } else if (magnitude < 0x1p-14F) {
    // The last place of 0.5 is the subnormal step, so the addition does the rounding.
    half = std::bit_cast<std::uint32_t>(magnitude + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
  } else {
    const std::uint32_t rebiased = (bits & 0x7FFFFFFFU) - (112U << 23);
    half = (rebiased + 0xFFFU + (rebiased >> 13 & 1U)) >> 13;
  }
  return {static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000U))};
}

BF16 to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return {static_cast<std::uint16_t>(bits >> 16 | 0x40U)};
  return {static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16)};
}

}  // namespace strop

#pragma once

#include <cmath>

#include "weights/format.h"

namespace strop {

/// The signed levels of an integer format. Branch-free, so that loops over it vectorise on any baseline ISA.
struct LevelRange {
  float low;
  float high;

  float round(float value) const {
    constexpr float kDropFraction = 0x1.8p23F;
    value = value > low ? value : low;
    value = value < high ? value : high;
    return (value + kDropFraction) - kDropFraction;
  }
};

/// Values too small to invert lie far below the smallest f16 scale, so they may as well be zero.
inline float inverse_or_zero(float value) { return std::fabs(value) > 0x1p-100F ? 1.0F / value : 0.0F; }

/// Rounds to the nearest levels. Below 8 bits each scale is searched for the least squared error.
/// False if a value is not finite or a scale does not fit f16.
bool quantize_block(const DenseBlock<float>& block, LevelRange range, Levels& out);

}  // namespace strop

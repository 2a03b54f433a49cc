#pragma once

#include <array>
#include <cmath>

#include "weights/format.h"

namespace strop {

/// A value for each column of a panel. Loops over columns are innermost and branch-free, so that they vectorise on any
/// baseline ISA.
using Lanes = std::array<float, kPanelWidth>;

/// The signed levels of an integer format.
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

/// Each column's value of largest magnitude; NaN if the column holds NaN or infinity.
Lanes extremes(const DenseBlock<float>& block);

/// Rounds to the nearest levels. Below 8 bits each scale is searched for the least squared error.
/// False if a value is not finite or a scale does not fit f16.
bool quantize_block(const DenseBlock<float>& block, LevelRange range, Levels& out);

}  // namespace strop

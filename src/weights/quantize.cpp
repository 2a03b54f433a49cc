#include "weights/quantize.h"

namespace strop {
namespace {

constexpr float kShifts[] = {0.0F, -0.35F, 0.35F, -0.7F, 0.7F, 1.05F};
// With three levels the extreme is best clipped hard, or most of a block would round to zero.
constexpr float kTernaryShifts[] = {0.0F, -0.35F, -0.7F, -1.1F, -1.6F, -2.3F};

// Sends the extreme to levels around the lowest one, which has no positive twin, and fits a scale to each rounding.
Lanes search_scales(const DenseBlock<float>& block, const Lanes& extreme, LevelRange range) {
  Lanes best_scale{};
  Lanes best_gain{};
  for (const float shift : range.high == 1 ? kTernaryShifts : kShifts) {
    Lanes inverse;
    Lanes cross{};
    Lanes square{};
    for (int c = 0; c < kPanelWidth; ++c) inverse[c] = (range.low + shift) * inverse_or_zero(extreme[c]);
    for (const auto& row : block.values) {
#pragma GCC unroll 1
      for (int c = 0; c < kPanelWidth; ++c) {
        const float level = range.round(row[c] * inverse[c]);
        cross[c] += row[c] * level;
        square[c] += level * level;
      }
    }
    for (int c = 0; c < kPanelWidth; ++c) {
      const float scale = cross[c] * inverse_or_zero(square[c]);
      const float gain = scale * cross[c];
      best_scale[c] = gain > best_gain[c] ? scale : best_scale[c];
      best_gain[c] = gain > best_gain[c] ? gain : best_gain[c];
    }
  }
  return best_scale;
}

}  // namespace

Lanes extremes(const DenseBlock<float>& block) {
  Lanes low{};
  Lanes high{};
  Lanes poison{};
  for (const auto& row : block.values) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanelWidth; ++c) {
      low[c] = low[c] < row[c] ? low[c] : row[c];
      high[c] = high[c] > row[c] ? high[c] : row[c];
      poison[c] += row[c] * 0.0F;
    }
  }
  for (int c = 0; c < kPanelWidth; ++c) high[c] = (high[c] > -low[c] ? high[c] : low[c]) + poison[c];
  return high;
}

bool quantize_block(const DenseBlock<float>& block, LevelRange range, Levels& out) {
  const Lanes extreme = extremes(block);
  Lanes scales;
  if (range.high == 127) {
    for (int c = 0; c < kPanelWidth; ++c) scales[c] = extreme[c] / range.high;
  } else {
    scales = search_scales(block, extreme, range);
  }

  Lanes inverse;
  for (int c = 0; c < kPanelWidth; ++c) {
    out.scales[c] = to_f16(scales[c]);
    const float stored = to_float(out.scales[c]);
    if (!std::isfinite(stored) || !std::isfinite(extreme[c])) return false;
    inverse[c] = inverse_or_zero(stored);
  }
  for (int k = 0; k < kBlockDepth; ++k) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanelWidth; ++c) {
      out.values[k][c] = static_cast<std::int32_t>(range.round(block.values[k][c] * inverse[c]));
    }
  }
  return true;
}

}  // namespace strop

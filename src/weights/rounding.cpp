#include "weights/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <vector>

#include "base/arithmetic.h"
#include "weights/rotation.h"

namespace strop {

/// What rounding to one format looks up.
struct RoundingTables {
  // Levels are whole, so the nearest one changes only at multiples of a half.
  static constexpr int kHalves = 512;
  static constexpr int kBins = 1024;
  static constexpr float kBinnedDeviations = 4.5F;

  struct alignas(64) Bin {
    float errors[SpanRounder::kMostChoices];
  };

  float lowest = 0;
  float highest = 0;
  std::uint8_t codes[kHalves];  ///< by twice the value, rounded down, plus 256
  std::int8_t levels[kHalves];
  /// Of a fitted format: the span scale that suits a standard deviation of 1.
  float unit = 0;
  /// The squared error of a weight under each of kFittedScales. A block's best scale is then a sum of 32 rows away.
  std::vector<Bin> bins;

  static int half_of(float twice) {
    twice = twice > -255.5F ? twice : -255.5F;
    twice = twice < 255.5F ? twice : 255.5F;
    return static_cast<int>(twice + 256);
  }
  float bins_for_each_level() const { return unit * kBins / (2 * kBinnedDeviations); }
};

namespace {

using FloatBlock = DenseBlock<float>;

// By bits of code, found together with the levels.
constexpr float kFittedUnits[] = {0, 0, 0.000845F, 0.001156F, 0.001164F, 0.001538F, 0.001357F};
// A plain format sends a block's extreme this far from the lowest level, which has no positive twin.
constexpr float kShifts[] = {0.0F, -0.35F, 0.35F, -0.7F, 0.7F, 1.05F};
// With three levels the extreme is best clipped hard, or most of a block would round to zero.
constexpr float kTernaryShifts[] = {0.0F, -0.35F, -0.7F, -1.1F, -1.6F, -2.3F};
constexpr int kPlainChoices = std::size(kShifts);
constexpr float kLargestF16 = 65504;

// Values too small to invert lie far below the smallest f16 scale, so they may as well be zero.
float inverse_or_zero(float value) { return std::fabs(value) > 0x1p-100F ? 1.0F / value : 0.0F; }

void fill_nearest(WeightFormat id, RoundingTables& tables) {
  const FormatInfo& format = info(id);
  const int codes = id == WeightFormat::kTernary ? 3 : 1 << format.bits;
  for (int half = 0; half < RoundingTables::kHalves; ++half) {
    const auto distance = [&](int code) { return std::abs(4 * level_of(format, code) - (2 * (half - 256) + 1)); };
    int nearest = 0;
    for (int code = 1; code < codes; ++code) nearest = distance(code) < distance(nearest) ? code : nearest;
    tables.codes[half] = static_cast<std::uint8_t>(nearest);
    tables.levels[half] = static_cast<std::int8_t>(level_of(format, nearest));
  }
  tables.lowest = tables.levels[0];
  tables.highest = tables.levels[RoundingTables::kHalves - 1];
}

void fill_bins(int bits, RoundingTables& tables) {
  tables.unit = kFittedUnits[bits];
  tables.bins.resize(RoundingTables::kBins);
  for (int bin = 0; bin < RoundingTables::kBins; ++bin) {
    const float value = (static_cast<float>(bin) - (RoundingTables::kBins - 1) / 2.0F) / tables.bins_for_each_level();
    for (int choice = 0; choice < SpanRounder::kMostChoices; ++choice) {
      const float scale = kFittedScales[choice];
      const float miss = value - scale * tables.levels[RoundingTables::half_of(2 * value / scale)];
      tables.bins[bin].errors[choice] = miss * miss;
    }
  }
}

const RoundingTables& rounding_tables(WeightFormat format) {
  constexpr int kCount = static_cast<int>(WeightFormat::kTernary) + 1;
  static std::array<std::once_flag, kCount> made;
  static auto& tables = *new std::array<RoundingTables, kCount>;
  const int index = static_cast<int>(format);
  std::call_once(made.at(index), [&] {
    fill_nearest(format, tables[index]);
    if (info(format).scaling == Scaling::kFitted) fill_bins(info(format).bits, tables[index]);
  });
  return tables[index];
}

struct ColumnStatistics {
  Lanes extremes;  ///< the value of largest magnitude
  Lanes squares;   ///< their sum, which is not finite if a value is not
};

ColumnStatistics column_statistics(std::span<const FloatBlock> blocks) {
  Lanes low{};
  Lanes high{};
  Lanes squares{};
  for (const FloatBlock& block : blocks) {
    for (const auto& row : block.values) {
#pragma GCC unroll 1
      for (int c = 0; c < kPanelWidth; ++c) {
        low[c] = low[c] < row[c] ? low[c] : row[c];
        high[c] = high[c] > row[c] ? high[c] : row[c];
        squares[c] += row[c] * row[c];
      }
    }
  }
  for (int c = 0; c < kPanelWidth; ++c) high[c] = high[c] > -low[c] ? high[c] : low[c];
  return {high, squares};
}

// Removes the least error, so that the next call finds the next least.
template <std::size_t Count>
int take_least(std::array<float, Count>& errors) {
  int least = 0;
  for (int choice = 1; choice < static_cast<int>(Count); ++choice)
    least = errors[choice] < errors[least] ? choice : least;
  errors[least] = INFINITY;
  return least;
}

void set_f16(BlockScales& scales, int column, float scale) {
  const F16 half = to_f16(std::clamp(scale, -kLargestF16, kLargestF16));
  scales.fields[column] = half.bits;
  scales.values[column] = to_float(half);
}

}  // namespace

SpanRounder::SpanRounder(WeightFormat format) : format_(&info(format)), tables_(&rounding_tables(format)) {}

bool SpanRounder::begin(const FloatBlock* weights, int depth) {
  depth_ = depth;
  const auto [extremes, squares] = column_statistics({weights, ceil_div<std::size_t>(depth, kBlockDepth)});
  for (int c = 0; c < kPanelWidth; ++c) {
    const float largest = std::fabs(extremes[c]);
    float scale = largest / tables_->highest;
    if (format_->scaling == Scaling::kFitted) {
      // Normal values this far out are too rare to matter. Others are not clipped much.
      const float deviation = std::sqrt(squares[c] / static_cast<float>(depth));
      scale = tables_->unit * std::max(deviation, largest / RoundingTables::kBinnedDeviations);
    }
    if (!std::isfinite(squares[c]) || scale > kLargestF16) return false;
    // Rounding the scale down would clip the largest weight.
    span_.span_scales[c] = static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(scale) + 0xFFFF) >> 16);
    span_scales_[c] = to_float(BF16{span_.span_scales[c]});
  }
  return true;
}

int SpanRounder::choices() const {
  if (format_->bits == 8) return 1;
  return format_->is_rotated() ? kMostChoices : kPlainChoices;
}

void SpanRounder::rank_scales(const FloatBlock& targets, const float* importance, std::span<BlockScales> best) const {
  if (format_->scaling == Scaling::kFitted) return rank_fitted(targets, importance, best);
  if (format_->bits < 8) return rank_plain(targets, importance, best);
  best[0] = {span_scales_, {}};
  if (format_->is_rotated()) return;
  const Lanes extremes = column_statistics({&targets, 1}).extremes;
  for (int c = 0; c < kPanelWidth; ++c) set_f16(best[0], c, extremes[c] / tables_->highest);
}

void SpanRounder::rank_fitted(const FloatBlock& targets, const float* importance, std::span<BlockScales> best) const {
  constexpr float kLastBin = RoundingTables::kBins - 1;
  Lanes factors;
  for (int c = 0; c < kPanelWidth; ++c) factors[c] = tables_->bins_for_each_level() * inverse_or_zero(span_scales_[c]);
  DenseBlock<int> bins;
  for (int k = 0; k < kBlockDepth; ++k) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanelWidth; ++c) {
      float bin = targets.values[k][c] * factors[c] + RoundingTables::kBins / 2.0F;
      bin = bin > 0 ? bin : 0;
      bins.values[k][c] = static_cast<int>(bin < kLastBin ? bin : kLastBin);
    }
  }
  using Quad = float __attribute__((vector_size(16), may_alias));
  for (int c = 0; c < kPanelWidth; ++c) {
    Quad sums[kMostChoices / 4]{};
    for (int k = 0; k < kBlockDepth; ++k) {
      const auto* row = reinterpret_cast<const Quad*>(tables_->bins[bins.values[k][c]].errors);
      for (int q = 0; q < kMostChoices / 4; ++q) sums[q] += importance == nullptr ? row[q] : importance[k] * row[q];
    }
    auto errors = __builtin_bit_cast(ChoiceErrors, sums);
    for (BlockScales& scales : best) {
      const int choice = take_least(errors);
      scales.fields[c] = static_cast<std::uint16_t>(choice);
      scales.values[c] = span_scales_[c] * kFittedScales[choice];
    }
  }
}

// Each choice rounds the block, and then takes the scale that fits those levels best.
void SpanRounder::rank_plain(const FloatBlock& targets, const float* importance, std::span<BlockScales> best) const {
  constexpr float kDropFraction = 0x1.8p23F;
  const float low = tables_->lowest;
  const float high = tables_->highest;
  const Lanes extremes = column_statistics({&targets, 1}).extremes;
  std::array<float, kPlainChoices> errors[kPanelWidth];
  Lanes fitted[kPlainChoices];
  for (int choice = 0; choice < kPlainChoices; ++choice) {
    const float shift = (high == 1 ? kTernaryShifts : kShifts)[choice];
    Lanes inverse;
    Lanes cross{};
    Lanes square{};
    for (int c = 0; c < kPanelWidth; ++c) inverse[c] = (low + shift) * inverse_or_zero(extremes[c]);
    for (int k = 0; k < kBlockDepth; ++k) {
      const float weight = importance == nullptr ? 1 : importance[k];
#pragma GCC unroll 1
      for (int c = 0; c < kPanelWidth; ++c) {
        float level = targets.values[k][c] * inverse[c];
        level = level > low ? level : low;
        level = ((level < high ? level : high) + kDropFraction) - kDropFraction;
        cross[c] += targets.values[k][c] * (weight * level);
        square[c] += level * (weight * level);
      }
    }
    for (int c = 0; c < kPanelWidth; ++c) {
      fitted[choice][c] = cross[c] * inverse_or_zero(square[c]);
      errors[c][choice] = -fitted[choice][c] * cross[c];
    }
  }
  for (BlockScales& scales : best) {
    for (int c = 0; c < kPanelWidth; ++c) set_f16(scales, c, fitted[take_least(errors[c])][c]);
  }
}

void SpanRounder::set_scales(int block, const BlockScales& scales) {
  scales_[block] = scales.values;
  for (int c = 0; c < kPanelWidth; ++c) {
    inverses_[block][c] = 2 * inverse_or_zero(scales.values[c]);
    span_.scales[c][block] = scales.fields[c];
  }
}

Lanes SpanRounder::round(int k, const float* targets) {
  const RoundingTables& tables = *tables_;
  int halves[kPanelWidth];
#pragma GCC unroll 1
  for (int c = 0; c < kPanelWidth; ++c) halves[c] = RoundingTables::half_of(targets[c] * inverses_[k / kBlockDepth][c]);
  Lanes weights;
  for (int c = 0; c < kPanelWidth; ++c) {
    span_.codes[c][k] = tables.codes[halves[c]];
    weights[c] = scales_[k / kBlockDepth][c] * tables.levels[halves[c]];
  }
  return weights;
}

void SpanRounder::round_block(int block, const FloatBlock& targets, const float* importance) {
  BlockScales best;
  rank_scales(targets, importance, {&best, 1});
  set_scales(block, best);
  const Lanes inverses = inverses_[block];
  DenseBlock<int> halves;
  for (int k = 0; k < kBlockDepth; ++k) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanelWidth; ++c)
      halves.values[k][c] = RoundingTables::half_of(targets.values[k][c] * inverses[c]);
  }
  const std::uint8_t* codes = tables_->codes;
  for (int k = 0; k < kBlockDepth; ++k) {
    for (int c = 0; c < kPanelWidth; ++c) span_.codes[c][block * kBlockDepth + k] = codes[halves.values[k][c]];
  }
}

void SpanRounder::store(std::byte* out) const { store_span(*format_, span_, depth_, out); }

bool round_span(WeightFormat format, FloatBlock* weights, int depth, std::byte* out) {
  if (info(format).is_rotated()) rotate(reinterpret_cast<float*>(weights), depth, kPanelWidth);
  SpanRounder rounder(format);
  if (!rounder.begin(weights, depth)) return false;
  for (int block = 0; block < ceil_div(depth, kBlockDepth); ++block) rounder.round_block(block, weights[block]);
  rounder.store(out);
  return true;
}

}  // namespace strop

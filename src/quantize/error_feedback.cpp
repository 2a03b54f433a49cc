#include "quantize/error_feedback.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "weights/quantize.h"

namespace strop::shrink {
namespace {

using FloatBlock = DenseBlock<float>;

// Panels that one task rounds side by side, so that they share each pass over the factor.
constexpr int kTaskPanels = 4;
constexpr int kTaskColumns = kTaskPanels * kPanelWidth;
constexpr int kScaleCandidates = 12;

// One block's problem, by position.
struct BlockProblem {
  FloatBlock weights;
  FloatBlock targets;     ///< the weights, plus what the blocks before have left to make up for
  const float* coupling;  ///< the block's corner of U
  std::size_t stride;
  const float* costs;
};

// Cuts a scale down to one that f16 holds, without the cost of converting it.
float representable(float scale) {
  constexpr float kSubnormalStep = 0.75F;  // floats near it are 2^-24 apart, as the smallest f16 values are
  const auto cut = std::bit_cast<float>(std::bit_cast<std::uint32_t>(scale) & 0xFFFFE000U);
  return std::fabs(cut) < 0x1p-14F ? (cut + kSubnormalStep) - kSubnormalStep : cut;
}

// Rounds from the last position to the first. Leaves weights less their rounded values in `errors`; returns the cost.
Lanes round_block(const BlockProblem& problem, LevelRange range, const Lanes& scales, FloatBlock& levels,
                  FloatBlock& errors) {
  Lanes inverses;
  Lanes cost{};
  for (int c = 0; c < kPanelWidth; ++c) inverses[c] = inverse_or_zero(scales[c]);
  for (int k = kBlockDepth - 1; k >= 0; --k) {
    const float* coupling = problem.coupling + k * problem.stride;
    using Quad = float __attribute__((vector_size(16), may_alias, aligned(4)));
    Quad sums[kPanelWidth / 4];
    std::memcpy(sums, problem.targets.values[k], sizeof sums);
    for (int done = kBlockDepth - 1; done > k; --done) {
      for (int q = 0; q < kPanelWidth / 4; ++q)
        sums[q] += coupling[done] * reinterpret_cast<const Quad*>(errors.values[done])[q];
    }
    float target[kPanelWidth];
    std::memcpy(target, sums, sizeof target);
    const float unit_cost = problem.costs[k];
#ifndef __clang__
#pragma GCC ivdep
#endif
#pragma GCC unroll 1
    for (int c = 0; c < kPanelWidth; ++c) {
      const float level = range.round(target[c] * inverses[c]);
      const float miss = target[c] - level * scales[c];
      cost[c] += unit_cost * miss * miss;
      levels.values[k][c] = level;
      errors.values[k][c] = problem.weights.values[k][c] - level * scales[c];
    }
  }
  return cost;
}

// Each candidate sends the extreme to a level near the lowest, and is judged by rounding the whole block with it.
Lanes best_scales(const BlockProblem& problem, LevelRange range, const Lanes& extreme) {
  const float nearest = std::min(0.8F * range.low, range.low + 2.5F);
  const float step = (range.low - 1.6F - nearest) / (kScaleCandidates - 1);
  Lanes best{};
  Lanes least{};
  FloatBlock levels;
  FloatBlock errors;
  for (int candidate = 0; candidate < kScaleCandidates; ++candidate) {
    Lanes scales;
    for (int c = 0; c < kPanelWidth; ++c)
      scales[c] = representable(extreme[c] / (nearest + step * static_cast<float>(candidate)));
    const Lanes cost = round_block(problem, range, scales, levels, errors);
    for (int c = 0; c < kPanelWidth; ++c) {
      if (candidate > 0 && cost[c] >= least[c]) continue;
      best[c] = scales[c];
      least[c] = cost[c];
    }
  }
  return best;
}

// Rounds a few panels at a time on one thread.
class PanelRounder {
 public:
  PanelRounder(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor)
      : source_(source),
        layout_(layout),
        factor_(factor),
        blocks_(factor.size() / kBlockDepth),
        state_(static_cast<std::size_t>(kTaskPanels) * blocks_) {}

  void round_panels(int first_panel, std::byte* out) {
    const int panels = std::min(kTaskPanels, layout_.panels() - first_panel);
    load(first_panel * kPanelWidth);
    for (int block = blocks_ - 1; block >= 0; --block) {
      const int first = block * kBlockDepth;
      float owed[kBlockDepth][kTaskColumns]{};
      if (block + 1 < blocks_) sum_feedback(block, panels, owed[0]);
      for (int panel = 0; panel < panels; ++panel) {
        BlockProblem problem{
            at(panel, block), {}, factor_.row(first) + first, factor_.order.size(), &factor_.costs[first]};
        for (int k = 0; k < kBlockDepth; ++k) {
          for (int c = 0; c < kPanelWidth; ++c)
            problem.targets.values[k][c] = problem.weights.values[k][c] + owed[k][panel * kPanelWidth + c];
        }
        solve(problem, &factor_.order[first], at(panel, block), out + (first_panel + panel) * layout_.panel_bytes());
      }
    }
  }

 private:
  FloatBlock& at(int panel, int block) { return state_[panel * blocks_ + block]; }

  void load(int first_column) {
    const int columns = std::min(kTaskColumns, layout_.columns - first_column);
    const std::size_t element = info(source_.format).element_bytes();
    const std::byte* corner = source_.data + first_column * source_.column_stride * element;
    const bool by_columns = source_.depth_stride == 1;
    const std::size_t line = by_columns ? layout_.depth : columns;
    const std::size_t stride = (by_columns ? source_.column_stride : source_.depth_stride) * element;
    floats_.resize(static_cast<std::size_t>(columns) * layout_.depth);
    for (std::size_t i = 0; i < floats_.size() / line; ++i)
      widen(source_.format, corner + i * stride, line, &floats_[i * line]);
    for (int position = 0; position < factor_.size(); ++position) {
      const int k = factor_.order[position];
      for (int c = 0; c < kTaskColumns; ++c) {
        const bool is_padding = c >= columns || k >= layout_.depth;
        at(c / kPanelWidth, position / kBlockDepth).values[position % kBlockDepth][c % kPanelWidth] =
            is_padding ? 0 : floats_[by_columns ? c * line + k : k * line + c];
      }
    }
  }

  // The blocks after this one hold their errors by now, laid out as f32 panels.
  void sum_feedback(int block, int panels, float* owed) {
    const int first = block * kBlockDepth;
    const int next = first + kBlockDepth;
    const cpu::Panels errors{reinterpret_cast<const std::byte*>(&at(0, block + 1)), blocks_ * sizeof(FloatBlock),
                             kPanelWidth * sizeof(float)};
    const cpu::Product product{reinterpret_cast<const std::byte*>(factor_.row(first) + next),
                               factor_.size() * sizeof(float),
                               errors,
                               owed,
                               kTaskColumns,
                               kBlockDepth,
                               panels * kPanelWidth,
                               factor_.size() - next,
                               false};
    cpu::kernels().multiply[static_cast<int>(WeightFormat::kF32)](product, {6, kPanelWidth, false, 0}, nullptr);
  }

  void solve(const BlockProblem& problem, const int* inputs, FloatBlock& errors, std::byte* panel) const {
    const FormatInfo& format = info(layout_.format);
    const LevelRange range{static_cast<float>(format.lowest), static_cast<float>(format.highest)};
    const Lanes extreme = extremes(problem.targets);
    const Lanes scales = best_scales(problem, range, extreme);
    Levels packed;
    for (int c = 0; c < kPanelWidth; ++c) {
      packed.scales[c] = to_f16(scales[c]);
      if (!std::isfinite(to_float(packed.scales[c])) || !std::isfinite(extreme[c]))
        refuse_weights(source_, layout_.format);
    }
    FloatBlock levels;
    round_block(problem, range, scales, levels, errors);
    for (int k = 0; k < kBlockDepth; ++k) {
      for (int c = 0; c < kPanelWidth; ++c)
        packed.values[inputs[k] % kBlockDepth][c] = static_cast<std::int32_t>(levels.values[k][c]);
    }
    format.store(packed, panel + inputs[0] / kBlockDepth * format.block_bytes);
  }

  const MatrixSource& source_;
  const MatrixLayout& layout_;
  const InputFactor& factor_;
  int blocks_;
  std::vector<FloatBlock> state_;  ///< a block's weights by position, and its errors once it is rounded
  std::vector<float> floats_;
};

}  // namespace

void pack_with_feedback(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor,
                        std::byte* out, ThreadPool& pool, const Poll& poll) {
  const int tasks = ceil_div(layout.panels(), kTaskPanels);
  const int tasks_between_polls = 16 * pool.size();
  std::vector<PanelRounder> rounders(pool.size(), PanelRounder(source, layout, factor));
  for (int first = 0; first < tasks; first += tasks_between_polls) {
    poll();
    pool.for_each(std::min(tasks_between_polls, tasks - first), [&](std::size_t task, int thread) {
      rounders[thread].round_panels((first + static_cast<int>(task)) * kTaskPanels, out);
    });
    release_source(source, layout);
  }
}

}  // namespace strop::shrink

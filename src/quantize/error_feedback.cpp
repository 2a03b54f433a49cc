#include "quantize/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels.h"
#include "weights/rotation.h"
#include "weights/rounding.h"

namespace strop::shrink {
namespace {

using FloatBlock = DenseBlock<float>;

// Panels that one task rounds side by side, so that they share each pass over the factor.
constexpr int kTaskPanels = 4;
constexpr int kTaskColumns = kTaskPanels * kPanelWidth;
constexpr int kScaleCandidates = 4;

// One block's problem, by position.
struct BlockProblem {
  FloatBlock weights;
  FloatBlock targets;     ///< the weights, plus what the blocks before have left to make up for
  const float* coupling;  ///< the block's corner of U
  std::size_t stride;
  const float* costs;
};

// Rounds from the last position to the first. Leaves weights less their rounded values in `errors`; returns the cost.
Lanes round_block(const BlockProblem& problem, const int* inputs, SpanRounder& rounder, FloatBlock& errors) {
  Lanes cost{};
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
    const Lanes rounded = rounder.round(inputs[k] % kSpanDepth, target);
    for (int c = 0; c < kPanelWidth; ++c) {
      cost[c] += problem.costs[k] * (target[c] - rounded[c]) * (target[c] - rounded[c]);
      errors.values[k][c] = problem.weights.values[k][c] - rounded[c];
    }
  }
  return cost;
}

// The scales that look best without feedback are judged by rounding the whole block with them.
void solve(const BlockProblem& problem, const int* inputs, SpanRounder& rounder, FloatBlock& errors) {
  const int block = inputs[0] % kSpanDepth / kBlockDepth;
  BlockScales candidates[kScaleCandidates];
  const std::span tried(candidates, std::min(kScaleCandidates, rounder.choices()));
  rounder.rank_scales(problem.targets, problem.costs, tried);
  BlockScales best = tried.front();
  Lanes least;
  least.fill(INFINITY);
  for (const BlockScales& scales : tried) {
    rounder.set_scales(block, scales);
    const Lanes cost = round_block(problem, inputs, rounder, errors);
    for (int c = 0; c < kPanelWidth; ++c) {
      if (cost[c] >= least[c]) continue;
      best.values[c] = scales.values[c];
      best.fields[c] = scales.fields[c];
      least[c] = cost[c];
    }
  }
  rounder.set_scales(block, best);
  round_block(problem, inputs, rounder, errors);
}

// Rounds a few panels at a time on one thread.
class PanelRounder {
 public:
  PanelRounder(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor)
      : source_(source),
        layout_(layout),
        factor_(factor),
        blocks_(factor.size() / kBlockDepth),
        state_(static_cast<std::size_t>(kTaskPanels) * blocks_),
        spans_(ceil_div(blocks_, kSpanBlocks)),
        rounders_(static_cast<std::size_t>(kTaskPanels) * spans_, SpanRounder(layout.format)) {}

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
        solve(problem, &factor_.order[first], rounder(panel, factor_.order[first] / kSpanDepth), at(panel, block));
      }
    }
    for (int panel = 0; panel < panels; ++panel) {
      std::byte* target = out + (first_panel + panel) * layout_.panel_bytes();
      for (int span = 0; span < spans_; ++span)
        rounder(panel, span).store(target + span * info(layout_.format).span_bytes());
    }
  }

 private:
  FloatBlock& at(int panel, int block) { return state_[panel * blocks_ + block]; }
  SpanRounder& rounder(int panel, int span) { return rounders_[panel * spans_ + span]; }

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
    std::vector<FloatBlock> blocks(blocks_);
    const auto row_of = [](FloatBlock* first, int k) { return first[k / kBlockDepth].values[k % kBlockDepth]; };
    for (int panel = 0; panel < kTaskPanels; ++panel) {
      for (int k = 0; k < factor_.size(); ++k) {
        for (int c = panel * kPanelWidth; c < (panel + 1) * kPanelWidth; ++c) {
          const bool is_padding = c >= columns || k >= layout_.depth;
          row_of(blocks.data(), k)[c % kPanelWidth] =
              is_padding ? 0 : floats_[by_columns ? c * line + k : k * line + c];
        }
      }
      if (info(layout_.format).is_rotated())
        rotate(reinterpret_cast<float*>(blocks.data()), layout_.depth, kPanelWidth);
      for (int span = 0; span < spans_; ++span) {
        const int depth = std::min(kSpanDepth, layout_.depth - span * kSpanDepth);
        if (!rounder(panel, span).begin(&blocks[span * kSpanBlocks], depth)) refuse_weights(source_, layout_.format);
      }
      for (int position = 0; position < factor_.size(); ++position)
        std::copy_n(row_of(blocks.data(), factor_.order[position]), kPanelWidth, row_of(&at(panel, 0), position));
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

  const MatrixSource& source_;
  const MatrixLayout& layout_;
  const InputFactor& factor_;
  int blocks_;
  std::vector<FloatBlock> state_;  ///< a block's weights by position, and its errors once it is rounded
  int spans_;
  std::vector<SpanRounder> rounders_;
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

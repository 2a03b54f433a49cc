#include "quantize/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "cpu/kernels.h"
#include "weights/rotation.h"
#include "weights/rounding.h"

namespace strop::shrink {
namespace {

using FloatBlock = DenseBlock<float>;

// Panels that one task rounds side by side, so that they share each pass over the factor.
constexpr int kTaskPanels = 4;
constexpr int kTaskColumns = kTaskPanels * kPanelWidth;

// One block of one panel, by position.
struct BlockProblem {
  FloatBlock weights;
  FloatBlock targets;     ///< the weights, plus what the blocks before have left to make up for
  const float* coupling;  ///< the block's corner of U
  std::size_t stride;
  const float* costs;
  const int* inputs;
};

// Rounds from the last position to the first. Leaves weights less their rounded values in `errors`; returns the cost.
Lanes round_with_feedback(const BlockProblem& problem, SpanRounder& rounder, FloatBlock& errors) {
  using Quad = float __attribute__((vector_size(16), may_alias, aligned(4)));
  constexpr int kQuads = kPanelWidth / 4;
  const auto quads = [](const float* values) { return reinterpret_cast<const Quad*>(values); };
  Quad cost[kQuads]{};
  for (int k = kBlockDepth - 1; k >= 0; --k) {
    const float* coupling = problem.coupling + k * problem.stride;
    Quad sums[kQuads];
    std::memcpy(sums, problem.targets.values[k], sizeof sums);
    for (int done = kBlockDepth - 1; done > k; --done) {
      for (int q = 0; q < kQuads; ++q) sums[q] += coupling[done] * quads(errors.values[done])[q];
    }
    const auto target = __builtin_bit_cast(Lanes, sums);
    const Lanes rounded = rounder.round(problem.inputs[k] % kSpanDepth, target.data());
    for (int q = 0; q < kQuads; ++q) {
      const Quad miss = sums[q] - quads(rounded.data())[q];
      cost[q] += problem.costs[k] * miss * miss;
      reinterpret_cast<Quad*>(errors.values[k])[q] = quads(problem.weights.values[k])[q] - quads(rounded.data())[q];
    }
  }
  return __builtin_bit_cast(Lanes, cost);
}

// The scales that look best without feedback are judged by rounding the whole block with them.
void solve_block(const BlockProblem& problem, int count, SpanRounder& rounder, FloatBlock& errors) {
  const int block = problem.inputs[0] % kSpanDepth / kBlockDepth;
  BlockScales candidates[SpanRounder::kMostChoices];
  const std::span tried(candidates, std::min(count, rounder.choices()));
  rounder.rank_scales(problem.targets, problem.costs, tried);
  BlockScales best = tried.front();
  Lanes least;
  least.fill(INFINITY);
  for (const BlockScales& scales : tried.first(tried.size() > 1 ? tried.size() : 0)) {
    rounder.set_scales(block, scales);
    const Lanes cost = round_with_feedback(problem, rounder, errors);
    for (int c = 0; c < kPanelWidth; ++c) {
      if (cost[c] >= least[c]) continue;
      best.values[c] = scales.values[c];
      best.fields[c] = scales.fields[c];
      least[c] = cost[c];
    }
  }
  rounder.set_scales(block, best);
  round_with_feedback(problem, rounder, errors);
}

// How many scales to try for the block at position `first`. Where feedback within the block moves the targets far, the
// ranking without it says little.
int candidates_for(const InputFactor& factor, int first, Effort effort) {
  float own = 0;
  float passed_on = 0;
  for (int k = 0; k < kBlockDepth; ++k) {
    const float* coupling = factor.at(first + k, first);
    float squares = 0;
    for (int later = k + 1; later < kBlockDepth; ++later) squares += coupling[later] * coupling[later];
    own += factor.costs[first + k];
    passed_on += factor.costs[first + k] * squares;
  }
  const bool is_coupled = passed_on > 0.1F * own;
  if (effort == Effort::kTrial) return is_coupled ? 3 : 1;
  return is_coupled ? 8 : 2;
}

// Rounds a few panels at a time on one thread, from the last span to the first.
class PanelRounder {
 public:
  PanelRounder(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor, Effort effort)
      : source_(source),
        layout_(layout),
        factor_(factor),
        effort_(effort),
        blocks_(factor.size() / kBlockDepth),
        state_(sizeof(FloatBlock) * kTaskPanels * blocks_),
        targets_(sizeof(float) * kTaskColumns * kSpanDepth),
        rounders_(kTaskPanels, SpanRounder(layout.format)),
        columns_(static_cast<std::size_t>(kPanelWidth) * layout.depth) {}

  void round_panels(int first_panel, std::byte* out) {
    panels_ = std::min(kTaskPanels, layout_.panels() - first_panel);
    for (int panel = 0; panel < panels_; ++panel) load(panel, (first_panel + panel) * kPanelWidth);
    for (int first = (factor_.size() - 1) / kSpanDepth * kSpanDepth; first >= 0; first -= kSpanDepth) {
      const int end = std::min(first + kSpanDepth, factor_.size());
      begin_span(first, end);
      for (int block = end - kBlockDepth; block >= first; block -= kBlockDepth) round_block(block, end);
      const std::size_t offset = factor_.order[first] / kSpanDepth * info(layout_.format).span_bytes();
      for (int panel = 0; panel < panels_; ++panel)
        rounders_[panel].store(out + (first_panel + panel) * layout_.panel_bytes() + offset);
    }
  }

 private:
  FloatBlock& block_at(int panel, int position) const {
    return state_.as<FloatBlock>()[panel * blocks_ + position / kBlockDepth];
  }
  float* row_at(int panel, int position) const { return block_at(panel, position).values[position % kBlockDepth]; }
  float* target_at(int panel, int position) const {
    return targets_.as<float>() + static_cast<std::size_t>(position % kSpanDepth * kTaskPanels + panel) * kPanelWidth;
  }

  void copy_targets(int panel, int first, FloatBlock& block) const {
    for (int k = 0; k < kBlockDepth; ++k) std::memcpy(block.values[k], target_at(panel, first + k), sizeof(Lanes));
  }

  void begin_span(int first, int end) {
    for (int position = first; position < end; ++position) {
      for (int panel = 0; panel < panels_; ++panel)
        std::memcpy(target_at(panel, position), row_at(panel, position), sizeof(Lanes));
    }
    add_feedback(first, end, factor_.segment_end(first));
    FloatBlock targets[kSpanBlocks];
    for (int panel = 0; panel < panels_; ++panel) {
      for (int block = first; block < end; block += kBlockDepth)
        copy_targets(panel, block, targets[(block - first) / kBlockDepth]);
      if (!rounders_[panel].begin(targets, std::min(end, layout_.depth) - first))
        refuse_weights(source_, layout_.format);
    }
  }

  void round_block(int first, int span_end) {
    add_feedback(first, first + kBlockDepth, span_end);
    const int candidates = candidates_for(factor_, first, effort_);
    for (int panel = 0; panel < panels_; ++panel) {
      BlockProblem problem{.weights = block_at(panel, first),
                           .coupling = factor_.at(first, first),
                           .stride = static_cast<std::size_t>(factor_.segment),
                           .costs = &factor_.costs[first],
                           .inputs = &factor_.order[first]};
      copy_targets(panel, first, problem.targets);
      solve_block(problem, candidates, rounders_[panel], block_at(panel, first));
    }
  }

  // Makes the targets from position `first` to `middle` answer for the errors from there to `end`, which lie as f32
  // panels by now.
  void add_feedback(int first, int middle, int end) const {
    constexpr int kCachedDepth = 512;
    const cpu::Kernels& kernels = cpu::kernels();
    const cpu::Tile tile{kernels.tiles.float_rows, kernels.tiles.float_panels * kPanelWidth, false, 0};
    for (int next = middle; next < end; next += kCachedDepth) {
      const cpu::Panels errors{reinterpret_cast<const std::byte*>(&block_at(0, next)), blocks_ * sizeof(FloatBlock),
                               sizeof(Lanes)};
      const cpu::Product product{.input = reinterpret_cast<const std::byte*>(factor_.at(first, next)),
                                 .input_stride = factor_.segment * sizeof(float),
                                 .weights = errors,
                                 .output = target_at(0, first),
                                 .output_stride = kTaskColumns,
                                 .rows = middle - first,
                                 .columns = panels_ * kPanelWidth,
                                 .depth = std::min(kCachedDepth, end - next),
                                 .accumulate = true};
      kernels.multiply[static_cast<int>(WeightFormat::kF32)](product, tile, nullptr);
    }
  }

  void load(int panel, int first_column) {
    const int count = std::min(kPanelWidth, layout_.columns - first_column);
    widen_columns(source_, layout_.depth, first_column, count, columns_.data());
    for (int position = 0; position < factor_.size(); ++position) {
      const std::size_t input = factor_.order[position];
      const std::size_t depth = layout_.depth;
      float* row = row_at(panel, position);
      for (int c = 0; c < kPanelWidth; ++c) row[c] = c < count && input < depth ? columns_[c * depth + input] : 0;
    }
    if (factor_.is_rotated) rotate(row_at(panel, 0), layout_.depth, kPanelWidth);
  }

  const MatrixSource& source_;
  const MatrixLayout& layout_;
  const InputFactor& factor_;
  Effort effort_;
  int blocks_;
  int panels_ = 0;
  Buffer state_;    ///< each panel's blocks by position: their weights, and their errors once they are rounded
  Buffer targets_;  ///< for one span, a row of all panels at each position
  std::vector<SpanRounder> rounders_;
  std::vector<float> columns_;
};

}  // namespace

void pack_with_feedback(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor,
                        Effort effort, std::byte* out, ThreadPool& pool, const Poll& poll) {
  if (factor.is_rotated != info(layout.format).is_rotated()) throw std::logic_error("the factor is for other formats");
  const int tasks = ceil_div(layout.panels(), kTaskPanels);
  const int tasks_between_polls = 8 * pool.size();
  std::vector<std::optional<PanelRounder>> rounders(pool.size());
  for (int first = 0; first < tasks; first += tasks_between_polls) {
    poll();
    pool.for_each(std::min(tasks_between_polls, tasks - first), [&](std::size_t task, int thread) {
      if (!rounders[thread]) rounders[thread].emplace(source, layout, factor, effort);
      rounders[thread]->round_panels((first + static_cast<int>(task)) * kTaskPanels, out);
    });
    release_source(source, layout);
  }
}

}  // namespace strop::shrink

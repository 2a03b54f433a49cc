#include "quantize/span_search.h"

#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/kernels.h"

namespace strop::shrink {
namespace {

using FloatBlock = DenseBlock<float>;

// Factors on a span's usual scale. Each sends the weights to other levels, and one of them is the luckiest.
constexpr float kStretches[] = {1, 1.035F, 0.965F, 1.07F};

// One block of one panel, by position.
struct BlockProblem {
  const FloatBlock& weights;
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
Lanes solve_block(const BlockProblem& problem, int count, SpanRounder& rounder, FloatBlock& errors) {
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
  return round_with_feedback(problem, rounder, errors);
}

}  // namespace

void add_feedback(const InputFactor& factor, int first, int rows, int begin, int end, PanelBlocks errors, int panels,
                  float* targets) {
  constexpr int kCachedDepth = 512;
  const cpu::Kernels& kernels = cpu::kernels();
  const cpu::Tile tile{kernels.tiles.float_rows, kernels.tiles.float_panels * kPanelWidth, false, 0};
  for (int next = begin; next < end; next += kCachedDepth) {
    const cpu::Panels done{reinterpret_cast<const std::byte*>(&errors.at(0, (next - begin) / kBlockDepth)),
                           errors.stride * sizeof(FloatBlock), kPanelWidth * sizeof(float)};
    const cpu::Product product{.input = reinterpret_cast<const std::byte*>(factor.at(first, next)),
                               .input_stride = factor.segment * sizeof(float),
                               .weights = done,
                               .output = targets,
                               .output_stride = kTaskColumns,
                               .rows = rows,
                               .columns = panels * kPanelWidth,
                               .depth = std::min(kCachedDepth, end - next),
                               .accumulate = true};
    kernels.multiply[static_cast<int>(WeightFormat::kF32)](product, tile, nullptr);
  }
}

SpanSearch::SpanSearch(WeightFormat format, const InputFactor& factor, Effort effort)
    : factor_(factor),
      effort_(info(format).bits < 8 ? effort : Effort::kTrial),
      rounders_(kTaskPanels, SpanRounder(format)),
      errors_(static_cast<std::size_t>(kTaskPanels) * kSpanBlocks) {}

bool SpanSearch::round(int first, int depth, int panels, const float* targets, PanelBlocks weights) {
  first_ = first;
  depth_ = depth;
  panels_ = panels;
  targets_ = targets;
  weights_ = weights;
  const auto all = [](float value) {
    PanelLanes lanes;
    for (Lanes& panel : lanes) panel.fill(value);
    return lanes;
  };
  PanelLanes best = all(1);
  PanelLanes least = all(INFINITY);
  // Only the rotated formats have a scale for the whole span.
  for (const float stretch :
       std::span(kStretches).first(effort_ == Effort::kFull && factor_.is_rotated ? std::size(kStretches) : 0)) {
    if (!begin(all(stretch))) return false;
    const PanelLanes costs = round_blocks();
    for (int panel = 0; panel < panels; ++panel) {
      for (int c = 0; c < kPanelWidth; ++c) {
        if (costs[panel][c] < least[panel][c]) best[panel][c] = stretch;
        least[panel][c] = std::min(least[panel][c], costs[panel][c]);
      }
    }
  }
  if (!begin(best)) return false;
  round_blocks();
  const PanelBlocks errors{errors_.data(), kSpanBlocks};
  for (int panel = 0; panel < panels; ++panel)
    std::copy_n(&errors.at(panel, 0), ceil_div(depth, kBlockDepth), &weights.at(panel, 0));
  return true;
}

bool SpanSearch::begin(const PanelLanes& stretches) {
  FloatBlock stretched[kSpanBlocks];
  for (int panel = 0; panel < panels_; ++panel) {
    for (int k = 0; k < round_up(depth_, kBlockDepth); ++k) {
      for (int c = 0; c < kPanelWidth; ++c) {
        stretched[k / kBlockDepth].values[k % kBlockDepth][c] =
            stretches[panel][c] * targets_[k * kTaskColumns + panel * kPanelWidth + c];
      }
    }
    if (!rounders_[panel].begin(stretched, depth_)) return false;
  }
  return true;
}

SpanSearch::PanelLanes SpanSearch::round_blocks() {
  const int blocks = ceil_div(depth_, kBlockDepth);
  const PanelBlocks errors{errors_.data(), kSpanBlocks};
  PanelLanes costs{};
  for (int block = blocks - 1; block >= 0; --block) {
    const int first = first_ + block * kBlockDepth;
    float targets[kBlockDepth][kTaskColumns];
    std::memcpy(targets, targets_ + static_cast<std::size_t>(block) * kBlockDepth * kTaskColumns, sizeof targets);
    add_feedback(factor_, first, kBlockDepth, first + kBlockDepth, first_ + blocks * kBlockDepth,
                 errors.from(block + 1), panels_, targets[0]);
    const int candidates = candidates_for(block);
    for (int panel = 0; panel < panels_; ++panel) {
      BlockProblem problem{.weights = weights_.at(panel, block),
                           .coupling = factor_.at(first, first),
                           .stride = static_cast<std::size_t>(factor_.segment),
                           .costs = &factor_.costs[first],
                           .inputs = &factor_.order[first]};
      for (int k = 0; k < kBlockDepth; ++k)
        std::memcpy(problem.targets.values[k], &targets[k][panel * kPanelWidth], sizeof(Lanes));
      const Lanes cost = solve_block(problem, candidates, rounders_[panel], errors.at(panel, block));
      for (int c = 0; c < kPanelWidth; ++c) costs[panel][c] += cost[c];
    }
  }
  return costs;
}

// Where feedback within the block moves the targets far, the ranking without it says little.
int SpanSearch::candidates_for(int block) const {
  const int first = first_ + block * kBlockDepth;
  float own = 0;
  float passed_on = 0;
  for (int k = 0; k < kBlockDepth; ++k) {
    const float* coupling = factor_.at(first + k, first);
    float squares = 0;
    for (int later = k + 1; later < kBlockDepth; ++later) squares += coupling[later] * coupling[later];
    own += factor_.costs[first + k];
    passed_on += factor_.costs[first + k] * squares;
  }
  const bool is_coupled = passed_on > 0.25F * own;
  if (effort_ == Effort::kTrial) return is_coupled ? 4 : 1;
  return is_coupled ? 8 : 2;
}

}  // namespace strop::shrink

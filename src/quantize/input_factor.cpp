#include "quantize/input_factor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/gemm.h"
#include "weights/rotation.h"

namespace strop::shrink {
namespace {

// c[rows, columns] = a[depth, rows]' x b[depth, columns], where a and b lie in one matrix and start at `corner`.
void multiply_transposed(const float* corner, std::size_t stride, int depth, int rows, int columns, float* c,
                         std::size_t c_stride, ThreadPool& pool) {
  std::vector<float> transposed(static_cast<std::size_t>(rows) * depth);
  for (int first = 0; first < depth; first += kPanelWidth) {
    for (std::size_t row = 0; row < static_cast<std::size_t>(rows); ++row) {
      for (int k = first; k < std::min(first + kPanelWidth, depth); ++k)
        transposed[row * depth + k] = corner[k * stride + row];
    }
  }
  const cpu::Gemm problem{
      transposed.data(), static_cast<std::size_t>(depth), corner, stride, c, c_stride, rows, columns, depth};
  cpu::gemm(cpu::kernels(), problem, cpu::default_gemm_schedule(rows, columns, std::max(depth, 1), pool.size()), pool);
}

std::vector<double> input_energies(const InputSample& sample) {
  std::vector<double> energies(round_up(sample.width, kBlockDepth));
  for (std::size_t row = 0; row < sample.rows; ++row) {
    const float* values = sample.values + row * sample.width;
    for (int k = 0; k < sample.width; ++k) energies[k] += static_cast<double>(values[k]) * values[k];
  }
  return energies;
}

// A rotation evens out the inputs of a span, and needs them in their own order.
std::vector<int> weakest_first(const std::vector<double>& energies, int width, bool rotated) {
  std::vector<double> blocks(energies.size() / kBlockDepth);
  std::vector<double> spans(ceil_div(width, kSpanDepth));
  for (std::size_t k = 0; k < energies.size(); ++k) {
    blocks[k / kBlockDepth] += energies[k];
    spans[k / kSpanDepth] += energies[k];
  }
  if (width % kSpanDepth != 0) spans.back() = INFINITY;
  std::vector<int> order(energies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int k) {
    return std::tuple(spans[k / kSpanDepth], k / kSpanDepth, rotated ? 0 : blocks[k / kBlockDepth], k / kBlockDepth,
                      rotated ? 0 : energies[k], k);
  });
  return order;
}

// A few thousand rows show correlations that are not there, and other text has others, so they are damped by a ridge.
// It follows the energy that the earlier inputs leave unexplained, which spares the correlations that are strong, and
// it grows more slowly above the median, so that huge inputs can still make up for each other.
class Damping {
 public:
  /// For energies in units of their median.
  Damping(int segment, std::size_t rows)
      : share_(0.1F + 3.3F * static_cast<float>(segment) / static_cast<float>(rows)),
        floor_(0.01F + 32 / static_cast<float>(rows)) {}

  float damped(float unexplained, float energy) const {
    // Rounding errors grow with the energy, and only they could make what is left negative.
    const float left = std::max(unexplained, 0.0F) + floor_ + 1e-4F * energy;
    return left + share_ * std::min(left, std::sqrt(left));
  }

 private:
  float share_;
  float floor_;
};

// Factors the square of one segment.
class SegmentFactor {
 public:
  SegmentFactor(InputFactor& factor, int first, ThreadPool& pool, const Poll& poll)
      : order_(&factor.order[first]),
        costs_(&factor.costs[first]),
        matrix_(factor.at(first, first)),
        stride_(factor.segment),
        size_(factor.segment_end(first) - first),
        pool_(pool),
        poll_(poll) {}

  // Fills the upper triangle with X'X of the reordered inputs times `scale`. The first `rotated_depth` of them are
  // rotated. The segments share `reordered`, since fresh memory is slow to come by.
  void multiply_inputs(const InputSample& sample, float scale, int rotated_depth, Buffer& reordered) {
    constexpr int kStrip = 240;
    // Rows that lie a power of two apart would compete for the same cache sets.
    const std::size_t stride = size_ + kPanelWidth;
    reordered.reserve(sample.rows * stride * sizeof(float));
    pool_.for_each(sample.rows, [&](std::size_t row, int /*thread*/) {
      const float* values = sample.values + row * sample.width;
      float* out = reordered.as<float>() + row * stride;
      for (int k = 0; k < size_; ++k) out[k] = order_[k] < sample.width ? scale * values[order_[k]] : 0;
      rotate(out, rotated_depth);
    });
    for (int first = 0; first < size_; first += kStrip) {
      poll_();
      multiply_transposed(reordered.as<float>() + first, stride, static_cast<int>(sample.rows),
                          std::min(kStrip, size_ - first), size_ - first, row_at(first) + first, stride_, pool_);
    }
  }

  // Turns the upper triangle into R, with R'R equal to it but for the damped diagonal.
  void cholesky(const Damping& damping) {
    constexpr int kStrip = 48;
    std::vector<float> explained(kStrip * stride_);
    for (int first = 0; first < size_; first += kStrip) {
      poll_();
      const int rows = std::min(kStrip, size_ - first);
      multiply_transposed(matrix_ + first, stride_, first, rows, size_ - first, &explained[first], stride_, pool_);
      for (int j = first; j < first + rows; ++j) {
        float* row = row_at(j);
        const float energy = row[j];
        const float* known = &explained[(j - first) * stride_];
        for (int k = j; k < size_; ++k) row[k] -= known[k];
        for (int i = first; i < j; ++i) {
          const float* above = row_at(i);
          const float share = above[j];
          for (int k = j; k < size_; ++k) row[k] -= share * above[k];
        }
        costs_[j] = damping.damped(row[j], energy);
        divide_row(j);
      }
    }
  }

  // Turns R into U.
  void make_unit() {
    for (int j = 0; j < size_; ++j) divide_row(j);
  }

 private:
  float* row_at(int position) const { return matrix_ + position * stride_; }

  void divide_row(int j) {
    const float inverse = 1 / std::sqrt(costs_[j]);
    float* row = row_at(j);
    for (int k = j + 1; k < size_; ++k) row[k] *= inverse;
  }

  const int* order_;
  float* costs_;
  float* matrix_;
  const std::size_t stride_;
  const int size_;
  ThreadPool& pool_;
  const Poll& poll_;
};

// The median, since a few huge inputs would make the mean drown all the others.
double typical_energy(std::vector<double> energies, int width) {
  energies.resize(width);
  std::ranges::sort(energies);
  return std::max({energies[energies.size() / 2], 1e-9 * energies.back(), 1e-30});
}

}  // namespace

InputFactor factor_inputs(const InputSample& sample, bool rotated, int widest_segment, ThreadPool& pool,
                          const Poll& poll) {
  const std::vector<double> energies = input_energies(sample);
  InputFactor factor{.order = weakest_first(energies, sample.width, rotated),
                     .costs = std::vector<float>(energies.size()),
                     .is_rotated = rotated};
  factor.segment =
      std::min(factor.size(), round_up(ceil_div(factor.size(), ceil_div(sample.width, widest_segment)), kSpanDepth));
  factor.coupling = Buffer(sizeof(float) * factor.size() * factor.segment);
  const auto scale = static_cast<float>(1 / std::sqrt(typical_energy(energies, sample.width)));
  Buffer reordered;
  for (int first = 0; first < factor.size(); first += factor.segment) {
    SegmentFactor segment(factor, first, pool, poll);
    segment.multiply_inputs(sample, scale, rotated ? std::min(factor.segment, sample.width - first) : 0, reordered);
    segment.cholesky(Damping(factor.segment, sample.rows));
    segment.make_unit();
  }
  return factor;
}

}  // namespace strop::shrink

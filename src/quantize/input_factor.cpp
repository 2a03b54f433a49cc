#include "quantize/input_factor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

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

// A factor for each row. A text's first row can have a million times the energy of the others. Cancelling its error in
// full would push their weights past the last level, where feedback runs away.
std::vector<float> limit_rows(const InputSample& sample) {
  constexpr double kMostEnergy = 100;  // in medians
  std::vector<double> energies(sample.rows);
  for (std::size_t row = 0; row < sample.rows; ++row) energies[row] = sample.energy(row);
  std::vector<double> sorted = energies;
  std::ranges::sort(sorted);
  const double most = sorted.empty() ? 0 : kMostEnergy * sorted[sorted.size() / 2];
  std::vector<float> factors(sample.rows);
  std::ranges::transform(energies, factors.begin(), [&](double energy) {
    return most > 0 && energy > most ? static_cast<float>(std::sqrt(most / energy)) : 1.0F;
  });
  return factors;
}

std::vector<double> input_energies(const InputSample& sample, std::span<const float> row_factors) {
  std::vector<double> energies(round_up(sample.width, kBlockDepth));
  for (std::size_t row = 0; row < sample.rows; ++row) {
    const float* values = sample.values + row * sample.width;
    const double weight = static_cast<double>(row_factors[row]) * row_factors[row];
    for (int k = 0; k < sample.width; ++k) energies[k] += weight * values[k] * values[k];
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

  // Fills the upper triangle with X'X of the reordered inputs, each row times its scale. The first `rotated_depth`
  // inputs are rotated. The segments share `reordered`, since fresh memory is slow to come by.
  void multiply_inputs(const InputSample& sample, std::span<const float> row_scales, int rotated_depth,
                       Buffer& reordered) {
    constexpr int kStrip = 240;
    // Rows that lie a power of two apart would compete for the same cache sets.
    const std::size_t stride = size_ + kPanelWidth;
    reordered.reserve(sample.rows * stride * sizeof(float));
    pool_.for_each(sample.rows, [&](std::size_t row, int /*thread*/) {
      const float* values = sample.values + row * sample.width;
      float* out = reordered.as<float>() + row * stride;
      for (int k = 0; k < size_; ++k) out[k] = order_[k] < sample.width ? row_scales[row] * values[order_[k]] : 0;
      rotate(out, rotated_depth);
    });
    for (int first = 0; first < size_; first += kStrip) {
      poll_();
      multiply_transposed(reordered.as<float>() + first, stride, static_cast<int>(sample.rows),
                          std::min(kStrip, size_ - first), size_ - first, row_at(first) + first, stride_, pool_);
    }
  }

  // A few thousand rows show correlations that are not there, and other text has others, so a ridge damps them. Each
  // input's own energy is known well, so the ridge follows that, before the rotation mixes the inputs. It grows more
  // slowly above the median, so that huge inputs can still make up for each other. `energies` are in medians.
  void add_ridge(std::span<const double> energies, std::size_t rows, int rotated_depth) {
    const double inputs_per_row = size_ / static_cast<double>(rows);
    const double share = std::min(std::sqrt(inputs_per_row), 0.02 + 3 * inputs_per_row);
    const double least = 0.01 + 32 / static_cast<double>(rows);
    std::vector<float> square(std::size_t{kSpanDepth} * kSpanDepth);
    for (int first = 0; first < size_; first += kSpanDepth) {
      const std::size_t count = std::min(kSpanDepth, size_ - first);
      const int depth = std::clamp(rotated_depth - first, 0, kSpanDepth);
      std::ranges::fill(square, 0.0F);
      for (std::size_t k = 0; k < count; ++k) {
        const double energy = energies[order_[first + k]];
        square[k * kSpanDepth + k] = static_cast<float>(least + share * std::min(energy, std::pow(energy, 0.7)));
      }
      rotate(square.data(), depth, kSpanDepth);
      for (std::size_t j = 0; j < count; ++j) {
        float* ridge = &square[j * kSpanDepth];
        rotate(ridge, depth);
        for (std::size_t k = j; k < count; ++k) row_at(first + static_cast<int>(j))[first + k] += ridge[k];
      }
    }
  }

  // Turns the upper triangle into R, with R'R equal to it.
  void cholesky() {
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
        // Rounding errors grow with the energy, and only they could make what is left negative.
        costs_[j] = std::max(row[j], 0.0F) + 1e-4F * energy;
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

double InputSample::energy(std::size_t index) const {
  double sum = 0;
  for (const double value : row(index)) sum += value * value;
  return sum;
}

InputFactor factor_inputs(const InputSample& sample, bool rotated, int widest_segment, ThreadPool& pool,
                          const Poll& poll) {
  std::vector<float> row_scales = limit_rows(sample);
  std::vector<double> energies = input_energies(sample, row_scales);
  InputFactor factor{.order = weakest_first(energies, sample.width, rotated),
                     .costs = std::vector<float>(energies.size()),
                     .is_rotated = rotated};
  factor.segment =
      std::min(factor.size(), round_up(ceil_div(factor.size(), ceil_div(sample.width, widest_segment)), kSpanDepth));
  factor.coupling = Buffer(sizeof(float) * factor.size() * factor.segment);
  const double typical = typical_energy(energies, sample.width);
  for (double& energy : energies) energy /= typical;
  for (float& scale : row_scales) scale /= static_cast<float>(std::sqrt(typical));
  Buffer reordered;
  for (int first = 0; first < factor.size(); first += factor.segment) {
    SegmentFactor segment(factor, first, pool, poll);
    const int rotated_depth = rotated ? std::min(factor.segment, sample.width - first) : 0;
    segment.multiply_inputs(sample, row_scales, rotated_depth, reordered);
    segment.add_ridge(energies, sample.rows, rotated_depth);
    segment.cholesky();
    segment.make_unit();
  }
  return factor;
}

}  // namespace strop::shrink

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

std::vector<int> weakest_first(const std::vector<double>& energies) {
  std::vector<double> blocks(energies.size() / kBlockDepth);
  for (std::size_t k = 0; k < energies.size(); ++k) blocks[k / kBlockDepth] += energies[k];
  std::vector<int> order(energies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int k) { return std::tuple(blocks[k / kBlockDepth], k / kBlockDepth, energies[k], k); });
  return order;
}

// Fills the upper triangle with X'X of the reordered inputs times `scale`.
void gram_matrix(const InputSample& sample, float scale, InputFactor& factor, ThreadPool& pool, const Poll& poll) {
  constexpr int kStrip = 192;
  const std::size_t size = factor.order.size();
  const Buffer reordered(sample.rows * size * sizeof(float));
  pool.for_each(sample.rows, [&](std::size_t row, int /*thread*/) {
    for (std::size_t k = 0; k < size; ++k) {
      const int input = factor.order[k];
      reordered.as<float>()[row * size + k] =
          input < sample.width ? scale * sample.values[row * sample.width + input] : 0;
    }
  });
  for (int first = 0; first < factor.size(); first += kStrip) {
    poll();
    const int rest = factor.size() - first;
    multiply_transposed(reordered.as<float>() + first, size, static_cast<int>(sample.rows), std::min(kStrip, rest),
                        rest, factor.coupling.as<float>() + first * (size + 1), size, pool);
  }
}

// Adds `ridges` to the diagonal and turns the upper triangle into R, with R'R equal to it.
void cholesky(const std::vector<float>& ridges, InputFactor& factor, ThreadPool& pool, const Poll& poll) {
  constexpr int kStrip = 48;
  const std::size_t size = factor.order.size();
  auto* matrix = factor.coupling.as<float>();
  std::vector<float> explained(kStrip * size);
  for (int first = 0; first < factor.size(); first += kStrip) {
    poll();
    const int rows = std::min(kStrip, factor.size() - first);
    multiply_transposed(matrix + first, size, first, rows, factor.size() - first, &explained[first], size, pool);
    for (int j = first; j < first + rows; ++j) {
      float* row = matrix + j * size;
      for (std::size_t k = j; k < size; ++k) row[k] -= explained[(j - first) * size + k];
      for (int i = first; i < j; ++i) {
        const float* above = matrix + i * size;
        const float share = above[j];
        for (std::size_t k = j; k < size; ++k) row[k] -= share * above[k];
      }
      // Only rounding could make what is left negative.
      const float pivot = std::sqrt(std::max(row[j], 0.0F) + ridges[j]);
      const float inverse = 1 / pivot;
      for (std::size_t k = j; k < size; ++k) row[k] *= inverse;
      row[j] = pivot;
    }
  }
}

}  // namespace

InputFactor factor_inputs(const InputSample& sample, ThreadPool& pool, const Poll& poll) {
  if (sample.rotated) {
    std::vector<float> values(sample.values, sample.values + sample.rows * sample.width);
    pool.for_each(sample.rows, [&](std::size_t row, int) { rotate(&values[row * sample.width], sample.width); });
    return factor_inputs({values.data(), sample.rows, sample.width, sample.also_looked_up}, pool, poll);
  }
  std::vector<double> energies = input_energies(sample);
  InputFactor factor{.order = weakest_first(energies)};
  const std::size_t size = factor.order.size();
  factor.coupling = Buffer(size * size * sizeof(float));
  const double mean = std::max(std::accumulate(energies.begin(), energies.end(), 0.0) / sample.width, 1e-30);
  gram_matrix(sample, static_cast<float>(1 / std::sqrt(mean)), factor, pool, poll);

  // Few rows show correlations that are not there, so each input's ridge grows with the width over the rows. It follows
  // the input's own energy and the median: a few huge inputs would make a share of the mean drown all the others.
  std::vector<double> sorted(energies.begin(), energies.begin() + sample.width);
  std::ranges::sort(sorted);
  const double floor = std::max((sample.also_looked_up ? 0.1 : 0.01) * sorted[sorted.size() / 2] / mean, 1e-8);
  const double shrinkage = 0.01 + 0.8 * sample.width / static_cast<double>(sample.rows);
  std::vector<float> ridges(size);
  for (std::size_t k = 0; k < size; ++k)
    ridges[k] = static_cast<float>(shrinkage * energies[factor.order[k]] / mean + floor);
  cholesky(ridges, factor, pool, poll);

  for (std::size_t j = 0; j < size; ++j) {
    float* row = factor.coupling.as<float>() + j * size;
    factor.costs.push_back(row[j] * row[j]);
    const float inverse = 1 / row[j];
    for (std::size_t k = j + 1; k < size; ++k) row[k] *= inverse;
  }
  return factor;
}

}  // namespace strop::shrink

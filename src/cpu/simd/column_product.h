#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Products with float weights that lie by columns, as a checkpoint has them. They are transposed in registers:
/// dot products along each column would be simpler, but would sum in another order than every other kernel.
template <class V, class Weight>
class ColumnProduct {
 public:
  static void multiply(const Product& p) {
    for (int column = 0; column < p.columns; column += kPanelWidth) {
      int row = 0;
      for (; row + 3 <= p.rows; row += 3) multiply_tile<3>(p, row, column);
      if (p.rows - row == 2) multiply_tile<2>(p, row, column);
      if (p.rows - row == 1) multiply_tile<1>(p, row, column);
    }
  }

  /// Into packed f32 panels.
  [[gnu::flatten]] static void unpack(const Product& p, float* out) {
    for (int column = 0; column < p.columns; column += kPanelWidth, out += kPanelWidth * p.depth) {
      read(p, column,
           [=](std::size_t k, int v, Floats weights) { V::store(out + k * kPanelWidth + v * V::kLanes, weights); });
    }
  }

 private:
  using Floats = typename V::Floats;
  static constexpr int kVectors = kPanelWidth / V::kLanes;
  static constexpr int kPerWord = 4 / sizeof(Weight);
  static constexpr int kStep = 4 * kPerWord;

  // Calls `visit(k, v, weights)` for each vector, with k ascending for each v.
  template <class Visit>
  STROP_INLINE static void read(const Product& p, int first, Visit visit) {
    const std::size_t stride = p.weights.panel_stride / kPanelWidth;
    const std::size_t depth = p.depth;
    // Past the last column, the last is read again.
    const std::byte* columns[kPanelWidth];
    for (int c = 0; c < kPanelWidth; ++c)
      columns[c] = p.weights.data + (first + c < p.columns ? first + c : p.columns - 1) * stride;
    // The next columns are fetched in the order that they lie in memory, at the pace that these are read.
    const std::byte* ahead = columns[0] + kPanelWidth * stride;
    const std::byte* column_end = ahead + depth * sizeof(Weight);
    std::size_t k = 0;
    for (; k + kStep <= depth; k += kStep) {
      STROP_UNROLL for (int line = 0; line < kPanelWidth / 4; ++line) __builtin_prefetch(ahead + line * 64, 0, 2);
      ahead += kPanelWidth * 16;
      if (ahead >= column_end && stride > depth * sizeof(Weight)) {
        ahead += stride - depth * sizeof(Weight);
        column_end += stride;
      }
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        Floats words[4];
        V::load_across(columns + v * V::kLanes, k * sizeof(Weight), words);
        STROP_UNROLL for (int i = 0; i < kStep; ++i)
            visit(k + i, v, V::element(words[i / kPerWord], i % kPerWord, Weight{}));
      }
    }
    for (; k < depth; ++k) {
      Weight weights[kPanelWidth];
      for (int c = 0; c < kPanelWidth; ++c)
        __builtin_memcpy(weights + c, columns[c] + k * sizeof(Weight), sizeof(Weight));
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) visit(k, v, V::load(weights + v * V::kLanes));
    }
  }

  template <int Rows>
  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const Product& p, int row, int column) {
    const auto output = [&](int r, int v) { return p.output + (row + r) * p.output_stride + column + v * V::kLanes; };
    const auto mask = [&](int v) { return V::first(p.columns - column - v * V::kLanes); };
    const float* inputs[Rows];
    Floats sums[Rows][kVectors];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      inputs[r] = reinterpret_cast<const float*>(p.input + (row + r) * p.input_stride);
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
          p.accumulate ? V::load(output(r, v), mask(v)) : V::all(0);
    }
    read(p, column, [&](std::size_t k, int v, Floats weights) {
      STROP_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = V::fma(V::all(inputs[r][k]), weights, sums[r][v]);
    });
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) V::store(output(r, v), sums[r][v], mask(v));
    }
  }
};

}  // namespace strop::cpu::simd

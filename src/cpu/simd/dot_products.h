#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Products with fewer columns than a vector has lanes: the lanes run along the depth and are added at the end.
template <class V>
class DotProducts {
 public:
  static void multiply(const Product& p) {
    int row = 0;
    for (; row + 4 <= p.rows; row += 4) multiply_rows<4>(p, row);
    for (; row < p.rows; ++row) multiply_rows<1>(p, row);
  }

 private:
  using Floats = typename V::Floats;

  template <int Rows>
  static void multiply_rows(const Product& p, int row) {
    int column = 0;
    for (; column + 3 <= p.columns && column + 4 != p.columns; column += 3) multiply_tile<Rows, 3, 1>(p, row, column);
    for (; column + 2 <= p.columns; column += 2) multiply_tile<Rows, 2, 1>(p, row, column);
    if (column < p.columns) multiply_tile<Rows, 1, 2>(p, row, column);
  }

  // Each output has `Chains` partial sums, so that a small tile still hides the FMA's latency.
  template <int Rows, int Columns, int Chains>
  [[gnu::flatten, gnu::noinline]] static void multiply_tile(const Product& p, int row, int column) {
    const std::size_t column_stride = p.weights.panel_stride / kPanelWidth;
    const std::size_t input_stride = p.input_stride;
    const std::byte* inputs = p.input + row * input_stride;
    const std::byte* weights = p.weights.data + column * column_stride;
    Floats sums[Chains][Rows][Columns]{};
    const auto add = [&](int chain, std::size_t k, auto... mask) {
      Floats w[Columns];
      STROP_UNROLL for (int c = 0; c < Columns; ++c) w[c] =
          V::load(reinterpret_cast<const float*>(weights + c * column_stride) + k, mask...);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats x = V::load(reinterpret_cast<const float*>(inputs + r * input_stride) + k, mask...);
        STROP_UNROLL for (int c = 0; c < Columns; ++c) sums[chain][r][c] = V::fma(x, w[c], sums[chain][r][c]);
      }
    };
    const std::size_t depth = p.depth;
    std::size_t k = 0;
    for (; k + 2 * V::kLanes <= depth; k += 2 * V::kLanes) {
      STROP_UNROLL for (int r = 0; r < Rows; ++r)
          __builtin_prefetch(inputs + (r + Rows) * input_stride + k * sizeof(float), 0, 2);
      add(0, k);
      add(Chains - 1, k + V::kLanes);
    }
    for (; k < depth; k += V::kLanes) add(0, k, V::first(static_cast<int>(depth - k)));
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int c = 0; c < Columns; ++c) {
        p.output[(row + r) * p.output_stride + column + c] =
            V::sum(Chains == 1 ? sums[0][r][c] : sums[0][r][c] + sums[Chains - 1][r][c]);
      }
    }
  }
};

}  // namespace strop::cpu::simd

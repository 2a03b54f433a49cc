#pragma once

#include "cpu/simd/float_product.h"

namespace strop::cpu::simd {

/// Gathers and scatters through the micro-kernel's row pointers. A group of rows stays in the nearest cache while the
/// weights stream past it, and the next group is fetched meanwhile.
template <class V>
class IndexedKernel {
 public:
  static void multiply(const IndexedProduct& p) {
    if constexpr (HasNarrower<V>) {
      if (p.columns == kPanelWidth) return V::narrower().multiply_indexed(p);
    }
    const int fitting = kStripWeights / kPanelWidth / p.depth;
    const int strip = (fitting > kWidest ? fitting / kWidest * kWidest : kWidest) * kPanelWidth;
    for (int first = 0; first < p.columns; first += strip) {
      const int last = first + strip < p.columns ? first + strip : p.columns;
      int row = 0;
      for (; row + kRows <= p.count; row += kRows) multiply_group<kRows>(p, p.pairs + row, first, last);
      multiply_rest<kRows - 1>(p, row, first, last);
    }
  }

 private:
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;
  static constexpr int kRows = V::kTiles.float_rows;
  static constexpr int kWidest = V::kTiles.float_panels > 2 ? V::kTiles.float_panels : 2;
  static_assert(kRows <= IndexedProduct::kGroupRows);
  // A strip of weights has to stay in the second-level cache from one group to the next.
  static constexpr int kStripWeights = 32 * 1024;
  static constexpr std::size_t kWeightsAhead = 512;
  static constexpr std::size_t kLine = 64;
  static constexpr int kStep = kLine / sizeof(float);

  /// The next group's rows that one tile prefetches, a line at each step. All at once, they would fill the miss buffers
  /// and stall.
  struct Upcoming {
    const std::byte* const* first;
    const std::byte* const* last;
    std::size_t value_bytes;
  };

  template <int Rows>
  static void multiply_rest(const IndexedProduct& p, int row, int first, int last) {
    if constexpr (Rows > 0) {
      if (p.count - row == Rows) return multiply_group<Rows>(p, p.pairs + row, first, last);
      multiply_rest<Rows - 1>(p, row, first, last);
    }
  }

  template <int Rows>
  [[gnu::noinline]] static void multiply_group(const IndexedProduct& p, const RowPair* pairs, int first, int last) {
    const std::size_t row_bytes = p.depth * (p.input_format == WeightFormat::kF32 ? sizeof(float) : sizeof(F16));
    const float* inputs[Rows];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      inputs[r] = as_floats(p, p.input + pairs[r].input * row_bytes, p.scratch + r * p.depth);
    }
    const std::byte* next[kRows];
    STROP_UNROLL for (int r = 0; r < kRows; ++r) {
      next[r] = p.input + pairs[Rows + r].input * row_bytes;
      __builtin_prefetch(next[r] + row_bytes - 1);
    }
    const int rows_a_panel = (kRows * kPanelWidth - 1) / (last - first) + 1;
    Upcoming upcoming{next, next, row_bytes / p.depth};
    for (int column = first; column < last;) {
      // Few rows leave registers free, and a wider tile uses them to hide the FMA's latency.
      constexpr int kPanels = Rows * kWidest * kPanelVectors <= V::kAccumulators ? kWidest : 1;
      const int panels = column + kPanels * kPanelWidth <= last ? kPanels : (last - column) / kPanelWidth;
      const int left = static_cast<int>(next + kRows - upcoming.last);
      upcoming.first = upcoming.last;
      upcoming.last += panels * rows_a_panel < left ? panels * rows_a_panel : left;
      multiply_tile<Rows, kPanels>(p, pairs, inputs, column, panels, upcoming);
      column += panels * kPanelWidth;
    }
  }

  template <int Rows, int PanelCount>
  STROP_INLINE static void multiply_tile(const IndexedProduct& p, const RowPair* pairs,
                                         const float* const (&rows)[Rows], int column, int panels, Upcoming upcoming) {
    if constexpr (PanelCount > 1) {
      if (panels < PanelCount) return multiply_tile<Rows, PanelCount - 1>(p, pairs, rows, column, panels, upcoming);
    }
    float* outputs[Rows];
    float* starts[Rows];
    const float* inputs[Rows];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      inputs[r] = rows[r];
      outputs[r] = p.output + std::size_t{pairs[r].output} * p.columns + column;
      // begin() only reads.
      starts[r] = p.start != nullptr ? const_cast<float*>(p.start) + column : outputs[r];
      const float* next = p.output + std::size_t{pairs[Rows + r].output} * p.columns + column;
      STROP_UNROLL for (int panel = 0; panel < PanelCount; ++panel) __builtin_prefetch(next + panel * kPanelWidth);
    }
    Panels weights{p.weights.data + column / kPanelWidth * p.weights.panel_stride, p.weights.panel_stride, kLine};
    FloatTile<V, float, Rows, PanelCount * kPanelVectors, false> registers;
    registers.begin(starts, true);
    int k = 0;
    for (; k + kStep <= p.depth; k += kStep, weights.data += kStep * kLine) {
      for (const auto* row = upcoming.first; row != upcoming.last; ++row) {
        __builtin_prefetch(*row + k * upcoming.value_bytes);
      }
      registers.template add<false>(inputs, weights, kStep, kWeightsAhead);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) inputs[r] += kStep;
    }
    if (k < p.depth) registers.template add<false>(inputs, weights, p.depth - k, kWeightsAhead);
    registers.end(outputs);
  }

  STROP_INLINE static const float* as_floats(const IndexedProduct& p, const std::byte* row, float* scratch) {
    if (p.input_format == WeightFormat::kF32) return reinterpret_cast<const float*>(row);
    if (p.input_format == WeightFormat::kF16) return widen(reinterpret_cast<const F16*>(row), p.depth, scratch);
    return widen(reinterpret_cast<const BF16*>(row), p.depth, scratch);
  }

  template <class Half>
  static const float* widen(const Half* row, int depth, float* out) {
    int k = 0;
    for (; k + V::kLanes <= depth; k += V::kLanes) V::store(out + k, V::load(row + k));
    for (; k < depth; ++k) out[k] = to_float(row[k]);
    return out;
  }
};

}  // namespace strop::cpu::simd

#pragma once

#include <utility>

#include "cpu/simd/integer_sums.h"

namespace strop::cpu::simd {

STROP_INLINE constexpr int smaller(int a, int b) { return a < b ? a : b; }
STROP_INLINE constexpr int parts_of(int size, int part) { return (size + part - 1) / part; }

/// Weights that tiles ask memory for while they work: so many lines in each block, `step` bytes apart.
struct Lookahead {
  const std::byte* next = nullptr;
  int lines = 0;
  std::size_t step = 0;
};

/// Products of several rows with unpacked weights. All the formats that sum in one way share these kernels.
template <class V, class Sums>
class IntegerTiles {
 public:
  using Words = typename V::Words;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;
  static constexpr int kMostPanels = V::kTiles.integer_panels;
  static constexpr int kMostRows = V::kTiles.integer_rows;

  struct UnpackedSpan {
    typename Sums::Scales scales;
    Words levels[kSpanBlocks][kBlockGroups][kPanelVectors];
  };

  STROP_INLINE static int row_tiles_of(const Product& p, Tile tile) {
    return parts_of(p.rows, smaller(tile.rows, kMostRows));
  }

  /// `p.weights` are runs of UnpackedSpan.
  static void cover(const Product& p, Tile tile, Lookahead& ahead) {
    const int row_tiles = row_tiles_of(p, tile);
    const int panels = p.columns / kPanelWidth;
    // Rows are shared out evenly, because a short last tile would cost nearly as much as a full one.
    const int least_rows = p.rows / row_tiles;
    const int taller_tiles = p.rows % row_tiles;
    for (int row = 0, index = 0; index < row_tiles; ++index) {
      const int rows = least_rows + (index < taller_tiles ? 1 : 0);
      int panel = 0;
      for (; panel + kMostPanels <= panels; panel += kMostPanels) tile_of<kMostPanels>(rows)(p, row, panel, ahead);
      for (; panel < panels; ++panel) tile_of<1>(rows)(p, row, panel, ahead);
      row += rows;
    }
  }

 private:
  using Input = typename Sums::Input;
  using TileKernel = void (*)(const Product&, int, int, Lookahead&);

  template <int PanelCount>
  struct Weights {
    const UnpackedSpan* spans[PanelCount];
    int block;

    STROP_INLINE static void ask_memory(int /*step*/) {}
    STROP_INLINE static constexpr int group_at(int step) { return step; }
    STROP_INLINE Words levels(int group, int v) const {
      return spans[v / kPanelVectors]->levels[block][group][v % kPanelVectors];
    }
    STROP_INLINE const typename Sums::Scales& scales(int v) const { return spans[v / kPanelVectors]->scales; }
  };

  template <int PanelCount>
  STROP_INLINE static TileKernel tile_of(int rows) {
    return tile_of<PanelCount>(rows, std::make_integer_sequence<int, kMostRows>());
  }
  template <int PanelCount, int... Index>
  STROP_INLINE static TileKernel tile_of(int rows, std::integer_sequence<int, Index...> /*indices*/) {
    static constexpr TileKernel kKernels[] = {multiply_tile<Index + 1, PanelCount>...};
    return kKernels[rows - 1];
  }

  template <int Rows, int PanelCount>
  static void multiply_tile(const Product& p, int row, int panel, Lookahead& ahead) {
    constexpr int kVectors = PanelCount * kPanelVectors;
    Weights<PanelCount> weights;
    STROP_UNROLL for (int i = 0; i < PanelCount; ++i) {
      weights.spans[i] = reinterpret_cast<const UnpackedSpan*>(p.weights.data + (panel + i) * p.weights.panel_stride);
    }
    const Input* inputs[Rows];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      inputs[r] = reinterpret_cast<const Input*>(p.input + (row + r) * p.input_stride);
    }
    const std::size_t output_stride = p.output_stride;
    float* const output = p.output + row * output_stride + panel * kPanelWidth;
    const std::byte* next = ahead.next;
    const int lines = ahead.lines;
    const std::size_t step = ahead.step;

    bool accumulate = p.accumulate;
    for (int left = parts_of(p.depth, kBlockDepth); left > 0; left -= kSpanBlocks, accumulate = true) {
      Words totals[Rows][kVectors];
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        STROP_UNROLL for (Words& total : totals[r]) total = Sums::begin(*inputs[r]);
      }
      const int blocks = smaller(left, kSpanBlocks);
      for (weights.block = 0; weights.block < blocks; ++weights.block) {
        for (int line = 0; line < lines; ++line, next += step) STROP_PREFETCH_FAR(next);
        Sums::add_block(weights, inputs, weights.block, totals);
      }
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
          float* target = output + r * output_stride + v * V::kLanes;
          const auto sum = accumulate ? V::load(target) : V::all(0);
          V::store(target, Sums::finish(totals[r][v], weights.scales(v), v, *inputs[r], sum));
        }
        inputs[r] += kSpanBlocks;
      }
      STROP_UNROLL for (const UnpackedSpan*& span : weights.spans)++ span;
    }
    ahead.next = next;
  }
};

}  // namespace strop::cpu::simd

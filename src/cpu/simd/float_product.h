#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/simd/column_product.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Where a vector is a whole panel, a tile of one panel loads more than it computes, and an edge wastes most lanes.
/// Such an ISA leaves those to the table that its `narrower()` returns, which gives the same bits.
template <class V>
concept HasNarrower = requires {
  V::narrower();
};

/// The micro-kernel: Rows x Vectors registers of sums, each lane an output. With Ragged, the last vector is masked.
template <class V, class Weight, int Rows, int Vectors, bool Ragged>
struct FloatTile {
  using Floats = typename V::Floats;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;

  Floats sums[Rows][Vectors];
  typename V::Mask mask;

  STROP_INLINE void begin(float* const (&outputs)[Rows], bool accumulate) {
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = accumulate ? load(outputs[r] + v * V::kLanes, v) : V::all(0);
      }
    }
  }

  /// For weights in memory, or else in the second-level cache.
  template <bool InMemory>
  STROP_INLINE void add(const float* const (&inputs)[Rows], Panels weights, int depth, std::ptrdiff_t prefetch_bytes) {
    _Pragma("GCC unroll 2") for (std::size_t k = 0; k != static_cast<std::size_t>(depth); ++k) {
      STROP_UNROLL for (int v = 0; v < Vectors; v += kPanelVectors) {
        __builtin_prefetch(weights.data + v / kPanelVectors * weights.panel_stride + prefetch_bytes, 0,
                           InMemory ? 2 : 3);
      }
      step(inputs, k, weights);
    }
  }

  /// For weights in cache. It fetches the input row at `upcoming` instead.
  STROP_INLINE void add_cached(const float* const (&inputs)[Rows], Panels weights, int depth,
                               const std::byte* upcoming) {
    constexpr std::size_t kLineFloats = 16;
    const std::size_t end = depth;
    std::size_t k = 0;
    // Written as a straight run of steps, this makes g++ 12 spill a sum.
    for (; k + kLineFloats <= end; k += kLineFloats) {
      __builtin_prefetch(upcoming + k * sizeof(float), 0, 2);
      _Pragma("GCC unroll 4") for (std::size_t i = k; i != k + kLineFloats; ++i) step(inputs, i, weights);
    }
    for (; k < end; ++k) step(inputs, k, weights);
  }

  STROP_INLINE void step(const float* const (&inputs)[Rows], std::size_t k, Panels& weights) {
    const auto load_weights = [&](int v) __attribute__((always_inline)) {
      const std::byte* panel = weights.data + v / kPanelVectors * weights.panel_stride;
      return load(reinterpret_cast<const Weight*>(panel) + v % kPanelVectors * V::kLanes, v);
    };
    // The shorter side stays in registers while the longer one passes through.
    if constexpr (Rows < Vectors) {
      Floats x[Rows];
      STROP_UNROLL for (int r = 0; r < Rows; ++r) x[r] = V::all(inputs[r][k]);
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Floats w = load_weights(v);
        STROP_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = V::fma(x[r], w, sums[r][v]);
      }
    } else {
      Floats w[Vectors];
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) w[v] = load_weights(v);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats x = V::all(inputs[r][k]);
        STROP_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = V::fma(x, w[v], sums[r][v]);
      }
    }
    weights.data += weights.depth_stride;
  }

  STROP_INLINE void end(float* const (&outputs)[Rows]) const {
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        if (Ragged && v == Vectors - 1) {
          V::store(outputs[r] + v * V::kLanes, sums[r][v], mask);
        } else {
          V::store(outputs[r] + v * V::kLanes, sums[r][v]);
        }
      }
    }
  }

  template <class T>
  STROP_INLINE Floats load(const T* source, int v) const {
    if constexpr (Ragged) {
      if (v == Vectors - 1) return V::load(source, mask);
    }
    return V::load(source);
  }
};

/// Products with float weights: covers the output with tiles, and its edges with tiles of other shapes.
template <class V, class Weight>
class FloatProduct {
 public:
  static void multiply(const Product& p, Tile tile, std::byte* scratch) {
    if (scratch == nullptr && !p.weights.by_columns) return cover(p, tile);
    if (scratch == nullptr) {
      if constexpr (HasNarrower<V>) {
        return hand_over(p, tile);
      } else {
        return ColumnProduct<V, Weight>::multiply(p);
      }
    }
    // With columns outermost, a strip is unpacked just before its use and is still in the nearest cache.
    const int strip = tile.columns_outer ? (tile.columns + kPanelWidth - 1) / kPanelWidth * kPanelWidth : p.columns;
    for (int column = 0; column < p.columns; column += strip) {
      Product part = slice(p, 0, p.rows, column, smaller(strip, p.columns - column));
      auto* panels = reinterpret_cast<float*>(scratch);
      if (p.weights.by_columns) {
        ColumnProduct<V, Weight>::unpack(part, panels);
      } else {
        unpack(part, tile.prefetch, panels);
      }
      part.weights = {scratch, sizeof(float) * kPanelWidth * p.depth, sizeof(float) * kPanelWidth};
      FloatProduct<V, float>::cover(part, {tile.rows, tile.columns, tile.columns_outer, 0});
    }
  }

  static void cover(const Product& p, Tile tile) {
    const int panels = p.columns / kPanelWidth;
    const int whole = panels * kPanelWidth;
    if (panels > 0) cover_panels(slice(p, 0, p.rows, 0, whole), tile);
    if constexpr (HasNarrower<V>) {
      if (whole < p.columns) hand_over(slice(p, 0, p.rows, whole, p.columns - whole), tile);
    } else if constexpr (std::is_same_v<Weight, float>) {
      if (whole < p.columns) cover_edge(slice(p, 0, p.rows, whole, p.columns - whole), tile);
    }
  }

 private:
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;
  static constexpr int kMaxRows = V::kTiles.float_rows;
  static constexpr int kMinPanels = HasNarrower<V> ? 2 : 1;
  static constexpr int kMaxNarrowRows = 8;
  static constexpr int kMaxPanels = 4;

  static constexpr int smaller(int a, int b) { return a < b ? a : b; }
  static constexpr int most_panels(int rows) { return smaller(kMaxPanels, V::kAccumulators / kPanelVectors / rows); }

  static void hand_over(const Product& p, Tile tile) {
    constexpr WeightFormat kFormat = std::is_same_v<Weight, float> ? WeightFormat::kF32
                                     : std::is_same_v<Weight, F16> ? WeightFormat::kF16
                                                                   : WeightFormat::kBF16;
    V::narrower().multiply[static_cast<int>(kFormat)](p, tile, nullptr);
  }

  STROP_INLINE static Product slice(Product p, int row, int rows, int column, int columns) {
    p.input += row * p.input_stride;
    p.weights.data += column / kPanelWidth * p.weights.panel_stride;
    p.output += row * p.output_stride + column;
    p.rows = rows;
    p.columns = columns;
    return p;
  }

  static void unpack(const Product& p, int prefetch, float* out) {
    const Panels from = p.weights;
    const std::size_t panel_floats = static_cast<std::size_t>(p.depth) * kPanelWidth;
    const int panels = p.columns / kPanelWidth;
    const auto copy = [&](int panel, int k) __attribute__((always_inline)) {
      const std::byte* source = from.data + panel * from.panel_stride + k * from.depth_stride;
      STROP_PREFETCH_FAR(source + prefetch * from.depth_stride);
      STROP_UNROLL for (int lane = 0; lane < kPanelWidth; lane += V::kLanes) {
        V::store(out + panel * panel_floats + k * kPanelWidth + lane,
                 V::load(reinterpret_cast<const Weight*>(source) + lane));
      }
    };
    // The source is read in the order that it lies in memory, a few rows at a time if it is row-major.
    const int run = from.panel_stride < from.depth_stride ? 8 : p.depth;
    for (int first = 0; first < p.depth; first += run) {
      const int last = smaller(first + run, p.depth);
      for (int panel = 0; panel < panels; ++panel) {
        for (int k = first; k < last; ++k) copy(panel, k);
      }
    }
    if constexpr (std::is_same_v<Weight, float>) {
      for (int column = panels * kPanelWidth; column < p.columns; column += V::kLanes) {
        const auto mask = V::first(p.columns - column);
        const int lane = column % kPanelWidth;
        for (int k = 0; k < p.depth; ++k) {
          const std::byte* source = from.data + panels * from.panel_stride + k * from.depth_stride;
          V::store(out + panels * panel_floats + k * kPanelWidth + lane,
                   V::load(reinterpret_cast<const float*>(source) + lane, mask));
        }
      }
    }
  }

  // Fewer rows than the tile has leave registers free, and wider tiles use them to hide the FMA's latency.
  static void cover_panels(const Product& p, Tile tile) {
    const int available = p.columns / kPanelWidth;
    if constexpr (HasNarrower<V>) {
      // With so few rows, converting f16 is most of the work, and on Zen 4 half vectors do it faster.
      if (available < kMinPanels || (std::is_same_v<Weight, F16> && p.rows <= 2)) return hand_over(p, tile);
    }
    const int rows = smaller(smaller(tile.rows, kMaxRows), p.rows);
    const int asked = (tile.columns + kPanelWidth - 1) / kPanelWidth;
    const int wanted = rows < tile.rows || asked < kMinPanels ? kMaxPanels : asked;
    int panels = smaller(smaller(wanted, most_panels(rows)), available);
    // A last tile of one panel would wait for its sums.
    if (panels == 3 && available % 3 == 1) panels = 2;
    const int even_rows = p.rows - p.rows % rows;
    const int even_columns = p.columns - p.columns % (panels * kPanelWidth);
    dispatch_panels<1, kMinPanels>(slice(p, 0, even_rows, 0, even_columns), tile, rows, panels);
    if (even_columns < p.columns) cover_panels(slice(p, 0, even_rows, even_columns, p.columns - even_columns), tile);
    if (even_rows < p.rows) cover_panels(slice(p, even_rows, p.rows - even_rows, 0, p.columns), tile);
  }

  static void cover_edge(const Product& p, Tile tile) {
    const int rows = smaller(p.columns <= V::kLanes ? kMaxNarrowRows : kMaxRows, p.rows);
    const int even_rows = p.rows - p.rows % rows;
    dispatch_edge<1, 1>(slice(p, 0, even_rows, 0, p.columns), tile, rows);
    if (even_rows < p.rows) cover_edge(slice(p, even_rows, p.rows - even_rows, 0, p.columns), tile);
  }

  template <int Rows, int Panels>
  static void dispatch_panels(const Product& p, Tile tile, int rows, int panels) {
    if constexpr (Rows < kMaxRows) {
      if (rows > Rows) return dispatch_panels<Rows + 1, kMinPanels>(p, tile, rows, panels);
    }
    if constexpr (Panels < most_panels(Rows)) {
      if (panels > Panels) return dispatch_panels<Rows, Panels + 1>(p, tile, rows, panels);
    }
    sweep<Rows, Panels * kPanelVectors, false>(p, tile);
  }

  template <int Rows, int Vectors>
  static void dispatch_edge(const Product& p, Tile tile, int rows) {
    if constexpr (Rows < kMaxNarrowRows) {
      if (rows > Rows) return dispatch_edge<Rows + 1, 1>(p, tile, rows);
    }
    if constexpr (Vectors < kPanelVectors && Rows <= kMaxRows) {
      if (p.columns > Vectors * V::kLanes) return dispatch_edge<Rows, Vectors + 1>(p, tile, rows);
    }
    sweep<Rows, Vectors, true>(p, tile);
  }

  template <int Rows, int Vectors, bool Ragged>
  static void sweep(const Product& p, Tile tile) {
    constexpr int kColumns = Vectors * V::kLanes;
    const int row_tiles = p.rows / Rows;
    const int column_tiles = (p.columns + kColumns - 1) / kColumns;
    auto line = multiply_line<Rows, Vectors, Ragged, false>;
    if constexpr (std::is_same_v<Weight, float>) {
      if (tile.prefetch == 0) line = multiply_line<Rows, Vectors, Ragged, true>;
    }
    const std::ptrdiff_t ahead = tile.prefetch * static_cast<std::ptrdiff_t>(p.weights.depth_stride);
    const bool in_panels = p.weights.panel_stride >= p.depth * p.weights.depth_stride;
    const int near_depth =
        in_panels && tile.prefetch >= 0 && tile.prefetch < p.depth ? p.depth - tile.prefetch : p.depth;
    if (tile.columns_outer || column_tiles == 1) {
      const Line down{row_tiles, Rows * p.input_stride, 0, Rows * p.output_stride, ahead, near_depth};
      for (int column = 0; column < p.columns; column += kColumns) line(slice(p, 0, Rows, column, p.columns), down);
    } else {
      const Line across{column_tiles, 0, kColumns / kPanelWidth * p.weights.panel_stride, kColumns, ahead, near_depth};
      for (int row = 0; row < p.rows; row += Rows) line(slice(p, row, Rows, 0, p.columns), across);
    }
  }

  // A row or a column of tiles, and the steps from one to the next.
  struct Line {
    int tiles;
    std::size_t input_step;
    std::size_t weight_step;
    std::size_t output_step;
    std::ptrdiff_t prefetch_bytes;
    int near_depth;  // up to here, what is prefetched lies in the tile's own panels
  };

  template <int Rows, int Vectors, bool Ragged, bool Cached>
  static void multiply_line(const Product& p, const Line& line) {
    FloatTile<V, Weight, Rows, Vectors, Ragged> registers;
    registers.mask = V::first(p.columns - (Vectors - 1) * V::kLanes);
    Panels weights = p.weights;
    const std::byte* input = p.input;
    float* output = p.output;
    const std::size_t output_stride = p.output_stride;
    for (int index = 0; index < line.tiles; ++index) {
      const float* inputs[Rows];
      float* outputs[Rows];
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        inputs[r] = reinterpret_cast<const float*>(input + r * p.input_stride);
        outputs[r] = output + r * output_stride;
        // The next tile's sums, which it would otherwise wait for at its start.
        if (p.accumulate) __builtin_prefetch(outputs[r] + line.output_step + V::kLanes);
      }
      registers.begin(outputs, p.accumulate);
      if constexpr (Cached) {
        // Between them, the tiles of a row fetch the inputs of the next row of tiles.
        registers.add_cached(inputs, weights, p.depth, input + (Rows + index % Rows) * p.input_stride);
      } else {
        // Past the end of its panels, a tile asks for the start of the next tile's.
        Panels rest = weights;
        std::ptrdiff_t ahead = line.prefetch_bytes;
        _Pragma("GCC unroll 1") for (int done = 0, run = line.near_depth; done < p.depth; run = p.depth - done) {
          registers.template add<true>(inputs, rest, run, ahead);
          done += run;
          STROP_UNROLL for (const float*& row : inputs) row += run;
          rest.data += run * rest.depth_stride;
          ahead += (Vectors + kPanelVectors - 1) / kPanelVectors * rest.panel_stride - p.depth * rest.depth_stride;
        }
      }
      registers.end(outputs);
      input += line.input_step;
      weights.data += line.weight_step;
      output += line.output_step;
    }
  }
};

}  // namespace strop::cpu::simd

#pragma once

#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Weights that have been unpacked for a format's `add`: a vector for each of `Steps` input words.
template <class V, int Steps>
struct UnpackedBlock {
  float scales[kPanelWidth];
  typename V::Words levels[Steps][kPanelWidth / V::kLanes];
};

/// Products with integer weights. Each block is summed in integers, then scaled and added to the float sums.
///
/// A Format says how its Block meets its Input. A sum goes through kParts passes of kSteps steps:
///   begin(input, part, sum)    what a pass starts from
///   levels(block, word, v)     vector v of the weights that meet input word `word_at(step)`
///   add(sum, levels, word)
///   end(sum)                   leaves int32 lanes
/// Its Unpacked format reads what `unpack(block, word, v)` gives.
template <class V, class Format>
class IntegerProduct {
 public:
  static void multiply(const Product& p, Tile tile, std::byte* scratch) {
    if (scratch == nullptr) return cover(p, tile);
    const int strip = tile.columns_outer ? V::kTiles.integer_panels * kPanelWidth : p.columns;
    for (int column = 0; column < p.columns; column += strip) {
      Product part = p;
      part.columns = smaller(strip, p.columns - column);
      part.output += column;
      part.weights.data += column / kPanelWidth * p.weights.panel_stride;
      part.weights = unpack(part, tile.prefetch, scratch);
      IntegerProduct<V, typename Format::Unpacked>::cover(part, tile);
    }
  }

  static void cover(const Product& p, Tile tile) {
    const int most_rows = smaller(tile.rows, kMaxRows);
    const int row_tiles = (p.rows + most_rows - 1) / most_rows;
    const int panels = p.columns / kPanelWidth;
    const int strip = tile.columns_outer ? kMaxPanels : panels;
    const std::size_t bytes_ahead = blocks_in(tile.prefetch) * sizeof(Block);
    int first = 0;
    if constexpr (kPacked) {
      if (p.rows == 1) {
        multiply_streams(p, panels / kWeightStreams, bytes_ahead / kWeightStreams);
        first = panels - panels % kWeightStreams;
      }
    }
    for (; first < panels; first += strip) {
      const int last = smaller(first + strip, panels);
      // Rows are shared out evenly, because a short last tile would cost nearly as much as a full one.
      for (int row = 0, left = row_tiles; left > 0; --left) {
        const int rows = left == 1 ? p.rows - row : (p.rows - row + left - 1) / left;
        // Tiles that pass over one panel in turn each ask for a share of the next, so that memory is never idle.
        const std::size_t step = sizeof(Block) / row_tiles;
        const Lookahead ahead =
            row_tiles > 1 && tile.columns_outer
                ? Lookahead{p.weights.panel_stride + (row_tiles - left) * step * blocks_in(p.depth), step}
                : Lookahead{bytes_ahead, sizeof(Block)};
        int panel = first;
        for (; panel + kMaxPanels <= last; panel += kMaxPanels) tile_of<kMaxPanels>(rows)(p, row, panel, ahead);
        for (; panel < last; ++panel) tile_of<1>(rows)(p, row, panel, ahead);
        row += rows;
      }
    }
  }

 private:
  using Block = typename Format::Block;
  using Input = typename Format::Input;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  /// What a tile prefetches: from `offset` bytes after its panel's start, `step` bytes further for each block.
  struct Lookahead {
    std::size_t offset;
    std::size_t step;
  };
  using TileKernel = void (*)(const Product&, int, int, Lookahead);

  static constexpr bool kPacked = !std::is_same_v<Format, typename Format::Unpacked>;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;
  // With packed weights the registers go to rows, which share the unpacking. With unpacked ones, a wider tile saves
  // loads of inputs.
  static constexpr int kMaxPanels = kPacked ? 1 : V::kTiles.integer_panels;
  static constexpr int kMaxRows = kMaxPanels == 1 ? V::kTiles.streaming_rows : V::kTiles.integer_rows;

  static constexpr int smaller(int a, int b) { return a < b ? a : b; }
  static constexpr int blocks_in(int depth) { return (depth + kBlockDepth - 1) / kBlockDepth; }

  template <int PanelCount>
  STROP_INLINE static TileKernel tile_of(int rows) {
    return tile_of<PanelCount>(rows, std::make_integer_sequence<int, kMaxRows>());
  }
  template <int PanelCount, int... Index>
  STROP_INLINE static TileKernel tile_of(int rows, std::integer_sequence<int, Index...> /*indices*/) {
    static constexpr TileKernel kKernels[] = {multiply_tile<Index + 1, PanelCount>...};
    return kKernels[rows - 1];
  }

  STROP_INLINE static void prefetch(const Block* block, std::size_t bytes_ahead) {
    STROP_UNROLL for (std::size_t line = 0; line < sizeof(Block); line += 64) {
      STROP_PREFETCH_FAR(reinterpret_cast<const std::byte*>(block) + bytes_ahead + line);
    }
  }

  STROP_INLINE static const Block* panel_at(const Product& p, int panel) {
    return reinterpret_cast<const Block*>(p.weights.data + panel * p.weights.panel_stride);
  }

  template <int Rows, int PanelCount, int Vectors>
  STROP_INLINE static void add_block(const Block* (&blocks)[PanelCount], const Input* (&inputs)[Rows], int b,
                                     Floats (&totals)[Rows][Vectors]) {
    Words sums[Rows][Vectors]{};
    STROP_UNROLL for (int part = 0; part < Format::kParts; ++part) {
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        STROP_UNROLL for (Words& sum : sums[r]) sum = Format::begin(inputs[r][b], part, sum);
      }
      // Reading the weights again is cheaper than keeping them from the last pass.
      STROP_UNROLL for (const Block*& block : blocks) {
        if (part > 0) asm("" : "+r"(block));
      }
      STROP_UNROLL for (int step = 0; step < Format::kSteps; ++step) {
        const int word = Format::word_at(step);
        Words levels[Vectors];
        STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
          levels[v] = Format::levels(*blocks[v / kPanelVectors], word, v % kPanelVectors);
        }
        STROP_UNROLL for (int r = 0; r < Rows; ++r) {
          const auto x = V::input_word(&inputs[r][b].words[part * Format::kSteps + word]);
          STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
            Words sum = Format::add(sums[r][v], levels[v], x);
            STROP_PIN(sum);
            sums[r][v] = sum;
          }
        }
      }
    }
    STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Floats scales = V::load(blocks[v / kPanelVectors]->scales + v % kPanelVectors * V::kLanes);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats sum = __builtin_convertvector(Format::end(sums[r][v]), Floats);
        totals[r][v] = V::fma(sum, scales * inputs[r][b].scale, totals[r][v]);
      }
    }
  }

  template <int Rows, int PanelCount>
  static void multiply_tile(const Product& p, int row, int panel, Lookahead ahead) {
    constexpr int kVectors = PanelCount * kPanelVectors;
    const Block* blocks[PanelCount];
    STROP_UNROLL for (int i = 0; i < PanelCount; ++i) blocks[i] = panel_at(p, panel + i);
    const std::size_t output_stride = p.output_stride;
    float* output = p.output + row * output_stride + panel * kPanelWidth;
    const Input* inputs[Rows];
    Floats totals[Rows][kVectors];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      inputs[r] = reinterpret_cast<const Input*>(p.input + (row + r) * p.input_stride);
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[r][v] = p.accumulate ? V::load(output + r * output_stride + v * V::kLanes) : V::all(0);
      }
    }

    const Block* const start = blocks[0];
    for (int b = 0, count = blocks_in(p.depth); b < count; ++b, ahead.offset += ahead.step) {
      if constexpr (kPacked) prefetch(start, ahead.offset);
      add_block(blocks, inputs, b, totals);
      STROP_UNROLL for (const Block*& block : blocks)++ block;
    }

    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < kVectors; ++v)
          V::store(output + r * output_stride + v * V::kLanes, totals[r][v]);
    }
  }

  // One row waits for memory, which serves several distant streams faster than one. Each stream is `length` panels
  // long.
  static void multiply_streams(const Product& p, int length, std::size_t bytes_ahead) {
    const int count = blocks_in(p.depth);
    const Input* inputs[1] = {reinterpret_cast<const Input*>(p.input)};
    // Near its end, a stream asks for its own start in the columns that follow, which are usually the thread's next.
    const std::size_t stream_bytes = length * p.weights.panel_stride;
    const std::size_t jump = p.columns / kPanelWidth * p.weights.panel_stride - stream_bytes;
    for (int panel = 0; panel < length; ++panel) {
      const auto output = [&](int stream, int v) __attribute__((always_inline)) {
        return p.output + (stream * length + panel) * kPanelWidth + v * V::kLanes;
      };
      Floats totals[kWeightStreams][1][kPanelVectors];
      STROP_UNROLL for (int stream = 0; stream < kWeightStreams; ++stream) {
        STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          totals[stream][0][v] = p.accumulate ? V::load(output(stream, v)) : V::all(0);
        }
      }
      std::size_t offset = panel * p.weights.panel_stride;
      for (int b = 0; b < count; ++b, offset += sizeof(Block)) {
        const std::size_t ahead = bytes_ahead + (offset + bytes_ahead < stream_bytes ? 0 : jump);
        STROP_UNROLL for (int stream = 0; stream < kWeightStreams; ++stream) {
          const Block* block[1] = {reinterpret_cast<const Block*>(p.weights.data + stream * stream_bytes + offset)};
          prefetch(block[0], ahead);
          add_block(block, inputs, b, totals[stream]);
        }
      }
      STROP_UNROLL for (int stream = 0; stream < kWeightStreams; ++stream) {
        STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) V::store(output(stream, v), totals[stream][0][v]);
      }
    }
  }

  static Panels unpack(const Product& p, int inputs_ahead, std::byte* scratch) {
    auto* out = reinterpret_cast<typename Format::Unpacked::Block*>(scratch);
    const int count = blocks_in(p.depth);
    for (int panel = 0; panel < p.columns / kPanelWidth; ++panel) {
      const Block* block = panel_at(p, panel);
      for (int b = 0; b < count; ++b, ++block, ++out) {
        prefetch(block, blocks_in(inputs_ahead) * sizeof(Block));
        STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
          V::store(out->scales + v * V::kLanes, V::load(block->scales + v * V::kLanes));
          STROP_UNROLL for (int word = 0; word < Format::kSteps; ++word) {
            out->levels[word][v] = Format::unpack(*block, word, v);
          }
        }
      }
    }
    return {scratch, count * sizeof *out, 0};
  }
};

}  // namespace strop::cpu::simd

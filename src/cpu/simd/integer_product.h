#pragma once

#include "cpu/simd/integer_tiles.h"

namespace strop::cpu::simd {

/// Products with the integer formats whose codes Levels reads and whose products Sums adds up. A row or two are
/// multiplied straight from the packed weights. More rows share the work of unpacking them.
template <class V, class Sums, class Levels>
class IntegerProduct {
 public:
  static void multiply(const Product& p, Tile tile, std::byte* scratch) {
    if (p.rows <= kPackedRows) return multiply_packed<kPackedRows>(p, tile);
    if (scratch == nullptr) return multiply_span_by_span(p, tile);
    const int strip = tile.columns_outer ? Tiles::kMostPanels * kPanelWidth : p.columns;
    for (int column = 0; column < p.columns; column += strip) {
      Product part = columns_of(p, column, strip);
      part.weights = unpack(part, bytes_ahead(p, tile), scratch);
      Lookahead none;
      Tiles::cover(part, tile, none);
    }
  }

 private:
  using Tiles = IntegerTiles<V, Sums>;
  using UnpackedSpan = typename Tiles::UnpackedSpan;
  using Input = typename Sums::Input;
  using Scales = typename Sums::Scales;
  using Words = typename V::Words;

  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;
  static constexpr int kLine = 64;
  // A block's share of the headers is at most one more line.
  static constexpr int kBlockLines = Levels::kBits + 1;

  // Up to this many rows are quicker without unpacking. Each count takes time to compile, so rare formats have one.
  static constexpr bool kRotated = std::is_same_v<Input, RotatedInput>;
  static constexpr int kPackedRows = kRotated && Levels::kBits == 8 ? 4 : kRotated || Levels::kBits == 4 ? 2 : 1;

  struct PackedBlock {
    const Levels& reader;
    const std::byte* planes;
    const Scales& span_scales;
    const std::byte* wanted;  ///< a later block

    // Requests that are spread over a block's work hold it up less than a burst does.
    STROP_INLINE void ask_memory(int step) const {
      STROP_UNROLL for (int line = step * kBlockLines / kBlockGroups; line < (step + 1) * kBlockLines / kBlockGroups;
                        ++line) STROP_PREFETCH_FAR(wanted + line * kLine);
    }
    STROP_INLINE static constexpr int group_at(int step) { return Levels::group_at(step); }
    STROP_INLINE Words levels(int group, int v) const { return reader.read(planes, group, v); }
    STROP_INLINE const Scales& scales(int /*v*/) const { return span_scales; }
  };

  STROP_INLINE static void prefetch(const std::byte* block) {
    STROP_UNROLL for (int line = 0; line < kBlockLines; ++line) STROP_PREFETCH_FAR(block + line * kLine);
  }

  STROP_INLINE static std::size_t bytes_ahead(const Product& p, Tile tile) {
    return parts_of(tile.prefetch, kBlockDepth) * p.format->block_bytes;
  }

  STROP_INLINE static Product columns_of(Product p, int first, int most) {
    p.columns = smaller(most, p.columns - first);
    p.output += first;
    p.weights.data += first / kPanelWidth * p.weights.panel_stride;
    return p;
  }

  // Asks memory for each block `ahead` bytes before it is needed, unless that is 0.
  [[gnu::noinline]] static Panels unpack(const Product& p, std::size_t ahead, std::byte* scratch) {
    const FormatInfo& format = *p.format;
    const Levels reader(format, Sums::kBias);
    const std::size_t block_bytes = format.block_bytes;
    auto* out = reinterpret_cast<UnpackedSpan*>(scratch);
    for (int panel = 0; panel < p.columns / kPanelWidth; ++panel) {
      const std::byte* span = p.weights.data + panel * p.weights.panel_stride;
      for (int left = parts_of(p.depth, kBlockDepth); left > 0; left -= kSpanBlocks, ++out) {
        const int blocks = smaller(left, kSpanBlocks);
        out->scales.read(format, span, blocks);
        for (int b = 0; b < blocks; ++b) {
          if (ahead != 0) prefetch(span + ahead + b * block_bytes);
          const std::byte* __restrict planes = span + format.codes_at[b];
          STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            Words levels[kBlockGroups];
            STROP_UNROLL for (int g = 0; g < kBlockGroups; ++g) levels[g] = reader.read(planes, g, v);
            STROP_UNROLL for (int g = 0; g < kBlockGroups; ++g) out->levels[b][g][v] = levels[g];
          }
        }
        span += kSpanBlocks * block_bytes;
      }
    }
    return {scratch, parts_of(p.depth, kSpanDepth) * sizeof(UnpackedSpan), 0};
  }

  // A few rows take about as long as memory does. So little is unpacked at a time that it stays in L1, and that memory
  // is never idle for long.
  static void multiply_span_by_span(const Product& p, Tile tile) {
    constexpr int kSpans = 2;
    UnpackedSpan unpacked[Tiles::kMostPanels * kSpans];
    const std::size_t block_bytes = p.format->block_bytes;
    const int row_tiles = Tiles::row_tiles_of(p, tile);
    for (int column = 0; column < p.columns; column += Tiles::kMostPanels * kPanelWidth) {
      const Product strip = columns_of(p, column, Tiles::kMostPanels * kPanelWidth);
      // Memory is asked for the panels one after the other, though they are read side by side.
      const int panels = strip.columns / kPanelWidth;
      const int share = parts_of(panels * static_cast<int>(block_bytes), row_tiles);
      Lookahead ahead{strip.weights.data + (panels - 1) * p.weights.panel_stride + bytes_ahead(p, tile)};
      ahead.lines = parts_of(share, kLine);
      ahead.step = parts_of(share, ahead.lines);
      for (int first = 0; first < p.depth; first += kSpans * kSpanDepth) {
        Product part = strip;
        part.depth = smaller(kSpans * kSpanDepth, p.depth - first);
        part.accumulate = p.accumulate || first > 0;
        part.input += first / kBlockDepth * sizeof(Input);
        part.weights.data += first / kBlockDepth * block_bytes;
        part.weights = unpack(part, 0, reinterpret_cast<std::byte*>(unpacked));
        Tiles::cover(part, tile, ahead);
      }
    }
  }

  // One row waits for memory, which serves several distant streams faster than one.
  template <int Rows>
  static void multiply_packed(const Product& p, Tile tile) {
    if constexpr (Rows > 1) {
      if (p.rows < Rows) return multiply_packed<Rows - 1>(p, tile);
    }
    const FormatInfo& format = *p.format;
    const Levels reader(format, Sums::kBias);
    const std::size_t block_bytes = format.block_bytes;
    const int panels = p.columns / kPanelWidth;
    const int length = parts_of(panels, kWeightStreams);
    const std::size_t stream_bytes = length * p.weights.panel_stride;
    // Scales that lie among the blocks are read a span early.
    const std::size_t near = bytes_ahead(p, tile) / smaller(panels, kWeightStreams) +
                             (format.floats_bytes > 0 ? kSpanBlocks * block_bytes : 0);
    // Near its end, a stream asks for its own start in the columns that follow, which are usually the thread's next.
    const std::size_t far = near + (panels - length) * p.weights.panel_stride;
    for (int panel = 0; panel < length; ++panel) {
      const int streams = parts_of(panels - panel, length);
      const Input* inputs[Rows];
      STROP_UNROLL for (int r = 0; r < Rows; ++r) inputs[r] =
          reinterpret_cast<const Input*>(p.input + r * p.input_stride);
      std::size_t offset = panel * p.weights.panel_stride;
      bool accumulate = p.accumulate;
      for (int left = parts_of(p.depth, kBlockDepth); left > 0; left -= kSpanBlocks, accumulate = true) {
        const std::byte* const span = p.weights.data + offset;
        const int blocks = smaller(left, kSpanBlocks);
        Scales scales[kWeightStreams];
        Words totals[kWeightStreams][Rows][kPanelVectors];
        for (int s = 0; s < streams; ++s) {
          scales[s].read(format, span + s * stream_bytes, blocks);
          STROP_UNROLL for (int r = 0; r < Rows; ++r) {
            STROP_UNROLL for (Words& total : totals[s][r]) total = Sums::begin(*inputs[r]);
          }
        }
        for (int b = 0; b < blocks; ++b, offset += block_bytes) {
          const std::byte* wanted = p.weights.data + offset + (offset + near < stream_bytes ? near : far);
          const std::byte* planes = span + format.codes_at[b];
          for (int s = 0; s < streams; ++s, wanted += stream_bytes, planes += stream_bytes) {
            STROP_FORGET(inputs[0]);
            Sums::add_block(PackedBlock{reader, planes, scales[s], wanted}, inputs, b, totals[s]);
          }
        }
        for (int s = 0; s < streams; ++s) {
          STROP_UNROLL for (int r = 0; r < Rows; ++r) {
            STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
              float* target = p.output + r * p.output_stride + (s * length + panel) * kPanelWidth + v * V::kLanes;
              const auto sum = accumulate ? V::load(target) : V::all(0);
              V::store(target, Sums::finish(totals[s][r][v], scales[s], v, *inputs[r], sum));
            }
          }
        }
        STROP_UNROLL for (const Input*& input : inputs) input += kSpanBlocks;
      }
    }
  }
};

/// Gives every integer format the kernels that its FormatInfo calls for.
template <class V>
class IntegerProducts {
 public:
  static void add_to(Kernels& table) {
    IntegerInputs<V>::add_to(table);
    for (int format = kFloatFormats; format < kWeightFormats; ++format)
      table.multiply[format] = choose(info(static_cast<WeightFormat>(format)));
  }

 private:
  static Multiply choose(const FormatInfo& format) {
    const bool offsets = format.offsets != Offsets::kNone;
    if (format.input == InputType::kRotatedWide) return among<RotatedSums<V, true>, 8>(format);
    if (format.input == InputType::kRotatedNarrow) return among<RotatedSums<V, false>, 2, 3, 4, 5, 6>(format);
    if (format.input == InputType::kFine) return among<FineSums<V>, 8>(format);
    if (format.input == InputType::kWide) {
      // Only where sums are in pairs do wide levels need kernels of their own.
      return offsets ? among<PlainSums<V, true, false, true>, 6, 8>(format)
                     : among<PlainSums<V, V::kSumsPairs, false, false>, 4>(format);
    }
    if (format.scale_depth < kBlockDepth) {
      return offsets ? among<PlainSums<V, false, true, true>, 2>(format)
                     : among<PlainSums<V, false, true, false>, 3, 6>(format);
    }
    return offsets ? among<PlainSums<V, false, false, true>, 2, 3, 4, 5>(format)
                   : among<PlainSums<V, false, false, false>, 2, 3, 4, 5, 6>(format);
  }

  template <class Sums, int Bits, int... Others>
  static Multiply among(const FormatInfo& format) {
    if constexpr (sizeof...(Others) > 0) {
      if (format.bits != Bits) return among<Sums, Others...>(format);
    }
    constexpr bool kFitted = std::is_same_v<Sums, RotatedSums<V, false>>;
    constexpr bool kCodesFromZero = std::is_same_v<Sums, PlainSums<V, false, false, true>>;
    constexpr bool kTable = Bits == 4 ? !kCodesFromZero : Bits == 5 && kFitted;
    return IntegerProduct<V, Sums, PackedLevels<V, Bits, kTable>>::multiply;
  }
};

}  // namespace strop::cpu::simd

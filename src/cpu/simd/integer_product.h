#pragma once

#include "cpu/simd/integer_tiles.h"

namespace strop::cpu::simd {

/// Products with the integer formats whose codes Levels reads and whose products Sums adds up. One row is multiplied
/// straight from the packed weights. More rows share the work of unpacking them.
template <class V, class Sums, class Levels>
class IntegerProduct {
 public:
  static void multiply(const Product& p, Tile tile, std::byte* scratch) {
    if (p.rows == 1) return multiply_row(p, tile);
    if (scratch == nullptr) return multiply_span_by_span(p, tile);
    const int strip = tile.columns_outer ? Tiles::kMostPanels * kPanelWidth : p.columns;
    for (int column = 0; column < p.columns; column += strip) {
      Product part = columns_of(p, column, strip);
      part.weights = unpack(part, bytes_ahead(p, tile), kLines, scratch);
      Lookahead none{scratch, 0};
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
  // Those of a block with its share of the headers, at most.
  static constexpr int kLines = Levels::kBits + 1;

  struct PackedBlock {
    const Levels& reader;
    const std::byte* planes;
    const Scales& span_scales;

    STROP_INLINE static constexpr int group_at(int step) { return Levels::group_at(step); }
    STROP_INLINE Words levels(int group, int v) const { return reader.read(planes, group, v); }
    STROP_INLINE const Scales& scales(int /*v*/) const { return span_scales; }
  };

  STROP_INLINE static std::size_t bytes_ahead(const Product& p, Tile tile) {
    return parts_of(tile.prefetch, kBlockDepth) * p.format->block_bytes;
  }

  STROP_INLINE static Product columns_of(Product p, int first, int most) {
    p.columns = smaller(most, p.columns - first);
    p.output += first;
    p.weights.data += first / kPanelWidth * p.weights.panel_stride;
    return p;
  }

  // Asks for `lines` lines of each block, `ahead` bytes before it is needed.
  [[gnu::noinline]] static Panels unpack(const Product& p, std::size_t ahead, int lines, std::byte* scratch) {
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
          for (int line = 0; line < lines; ++line) STROP_PREFETCH_FAR(span + ahead + b * block_bytes + line * kLine);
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
    const std::size_t ahead = bytes_ahead(p, tile);
    for (int column = 0; column < p.columns; column += Tiles::kMostPanels * kPanelWidth) {
      const Product strip = columns_of(p, column, Tiles::kMostPanels * kPanelWidth);
      for (int first = 0; first < p.depth; first += kSpans * kSpanDepth) {
        Product part = strip;
        part.depth = smaller(kSpans * kSpanDepth, p.depth - first);
        part.accumulate = p.accumulate || first > 0;
        part.input += first / kBlockDepth * sizeof(Input);
        part.weights.data += first / kBlockDepth * block_bytes;
        part.weights = unpack(part, ahead, kLines, reinterpret_cast<std::byte*>(unpacked));
        Lookahead none{part.weights.data, 0};
        Tiles::cover(part, tile, none);
      }
    }
  }

  // One row waits for memory, which serves several distant streams faster than one.
  static void multiply_row(const Product& p, Tile tile) {
    const FormatInfo& format = *p.format;
    const Levels reader(format, Sums::kBias);
    const std::size_t block_bytes = format.block_bytes;
    const int panels = p.columns / kPanelWidth;
    const int length = parts_of(panels, kWeightStreams);
    const std::size_t stream_bytes = length * p.weights.panel_stride;
    const std::size_t near = bytes_ahead(p, tile) / smaller(panels, kWeightStreams);
    // Near its end, a stream asks for its own start in the columns that follow, which are usually the thread's next.
    const std::size_t far = near + (panels - length) * p.weights.panel_stride;
    for (int panel = 0; panel < length; ++panel) {
      const int streams = parts_of(panels - panel, length);
      const Input* inputs[1] = {reinterpret_cast<const Input*>(p.input)};
      std::size_t offset = panel * p.weights.panel_stride;
      bool accumulate = p.accumulate;
      for (int left = parts_of(p.depth, kBlockDepth); left > 0; left -= kSpanBlocks, accumulate = true) {
        const std::byte* const span = p.weights.data + offset;
        const int blocks = smaller(left, kSpanBlocks);
        Scales scales[kWeightStreams];
        Words totals[kWeightStreams][1][kPanelVectors];
        for (int s = 0; s < streams; ++s) {
          scales[s].read(format, span + s * stream_bytes, blocks);
          STROP_UNROLL for (Words& total : totals[s][0]) total = Sums::begin(*inputs[0]);
        }
        for (int b = 0; b < blocks; ++b, offset += block_bytes) {
          const std::byte* wanted = p.weights.data + offset + (offset + near < stream_bytes ? near : far);
          const std::byte* planes = span + format.codes_at[b];
          for (int s = 0; s < streams; ++s, wanted += stream_bytes, planes += stream_bytes) {
            STROP_UNROLL for (int line = 0; line < kLines; ++line) STROP_PREFETCH_FAR(wanted + line * kLine);
            Sums::add_block(PackedBlock{reader, planes, scales[s]}, inputs, b, totals[s]);
          }
        }
        for (int s = 0; s < streams; ++s) {
          STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
            float* target = p.output + (s * length + panel) * kPanelWidth + v * V::kLanes;
            const auto sum = accumulate ? V::load(target) : V::all(0);
            V::store(target, Sums::finish(totals[s][0][v], scales[s], v, *inputs[0], sum));
          }
        }
        inputs[0] += kSpanBlocks;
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
    if (format.input == InputType::kWide) {
      // Only where sums are in pairs do wide levels need kernels of their own.
      return offsets ? among<PlainSums<V, true, false, true>, 6, 8>(format)
                     : among<PlainSums<V, V::kSumsPairs, false, false>, 4, 8>(format);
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
    constexpr bool kFitted = std::is_same_v<typename Sums::Input, RotatedInput>;
    constexpr bool kCodesFromZero = std::is_same_v<Sums, PlainSums<V, false, false, true>>;
    constexpr bool kTable = Bits == 4 ? !kCodesFromZero : Bits == 5 && kFitted;
    return IntegerProduct<V, Sums, PackedLevels<V, Bits, kTable>>::multiply;
  }
};

}  // namespace strop::cpu::simd

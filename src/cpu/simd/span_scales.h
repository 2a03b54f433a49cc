#pragma once

#include "cpu/simd/integer_levels.h"

namespace strop::cpu::simd {

/// Reads the scales and offsets of a span of any format that is not rotated, as floats. They are a small part of a
/// span, so one function serves every kernel.
template <class V>
class SpanScales {
 public:
  using Floats = typename V::Floats;
  static constexpr int kVectors = kPanelWidth / V::kLanes;
  using Row = Floats[kVectors];

  /// Fills a row for each block, or for each half if the format has such scales. A weight is its scale times its level
  /// less `format.zero`, plus its offset.
  [[gnu::noinline]] static void read(const FormatInfo& format, const std::byte* span, int blocks, Row* scales,
                                     Row* offsets) {
    const bool halves = format.scale_depth < kBlockDepth;
    switch (format.scaling) {
      case Scaling::kF16:
        return read_floats<F16>(format, span, blocks, scales, offsets);
      case Scaling::kBF16:
        return read_floats<BF16>(format, span, blocks, scales, offsets);
      case Scaling::kUnsigned:
        if (halves) return read_with_minimums<4, kMostSpanScales>(span, scales, offsets);
        return read_with_minimums<6, kSpanBlocks>(span, scales, offsets);
      case Scaling::kSigned:
        if (!halves) return read_signed<6, kSpanBlocks>(span, scales);
        return (format.field_bits == 6 ? read_signed<6, kMostSpanScales> : read_signed<8, kMostSpanScales>)(span,
                                                                                                            scales);
      default:
        return read_powers(span, scales);
    }
  }

 private:
  using Words = typename V::Words;
  static constexpr int kFloatsBytes = kPanelWidth * sizeof(F16);

  template <class T>
  STROP_INLINE static Floats load(const std::byte* floats, int v) {
    return V::load(reinterpret_cast<const T*>(floats) + v * V::kLanes);
  }

  template <int Width, bool Signed>
  STROP_INLINE static Words field(const std::byte* planes, int place, int v) {
    const int plane = place * Width / 32;
    const int bit = place * Width % 32;
    const int here = bit + Width <= 32 ? Width : 32 - bit;
    const Words low = load_plane<V>(planes, plane, v);
    if (here == Width) return Signed ? low << (32 - bit - Width) >> (32 - Width) : low >> bit & ((1 << Width) - 1);
    const Words high = load_plane<V>(planes, plane + 1, v) << (32 + here - Width) >> (32 - Width);
    return (low >> bit & ((1 << here) - 1)) | (Signed ? high : high & ((1 << Width) - 1));
  }

  template <int Width, int Count, bool Signed>
  STROP_INLINE static void scale_fields(const std::byte* planes, int first, int v, Floats factor, Row* out) {
    STROP_UNROLL for (int i = 0; i < Count; ++i) {
      out[i][v] = factor * __builtin_convertvector((field<Width, Signed>(planes, first + i, v)), Floats);
    }
  }

  template <int Width, int Count>
  static void read_signed(const std::byte* span, Row* scales) {
    for (int v = 0; v < kVectors; ++v)
      scale_fields<Width, Count, true>(span + kFloatsBytes, 0, v, load<F16>(span, v), scales);
  }

  template <int Width, int Count>
  static void read_with_minimums(const std::byte* span, Row* scales, Row* offsets) {
    const std::byte* planes = span + 2 * kFloatsBytes;
    for (int v = 0; v < kVectors; ++v) {
      scale_fields<Width, Count, false>(planes, 0, v, load<F16>(span, v), scales);
      scale_fields<Width, Count, false>(planes, Count, v, -load<F16>(span + kFloatsBytes, v), offsets);
    }
  }

  // The two smallest powers are subnormal, and become zero.
  static void read_powers(const std::byte* span, Row* scales) {
    for (int v = 0; v < kVectors; ++v) {
      STROP_UNROLL for (int b = 0; b < kSpanBlocks; ++b) {
        scales[b][v] = reinterpret_cast<Floats>(V::larger(field<8, false>(span, b, v) - 1, Words{}) << 23);
      }
    }
  }

  template <class T>
  static void read_floats(const FormatInfo& format, const std::byte* span, int blocks, Row* scales, Row* offsets) {
    const int first_of_group = -(format.scale_depth / kBlockDepth);
    const Offsets kind = format.offsets;
    const int floats_bytes = format.floats_bytes;
    const auto zero = static_cast<float>(format.zero);
    for (int b = 0; b < blocks; ++b) {
      const std::byte* floats = span + format.codes_at[b & first_of_group] - floats_bytes;
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats scale = scales[b][v] = load<T>(floats, v);
        if (kind == Offsets::kAdded) offsets[b][v] = V::fma(scale, V::all(zero), load<T>(floats + kFloatsBytes, v));
        if (kind == Offsets::kZeroPoints) offsets[b][v] = scale * (zero - load<F16>(floats + kFloatsBytes, v));
      }
    }
  }
};

}  // namespace strop::cpu::simd

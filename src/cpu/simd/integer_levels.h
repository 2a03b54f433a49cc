#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

template <class V>
STROP_INLINE typename V::Words load_plane(const std::byte* planes, int plane, int v) {
  typename V::Words words;
  __builtin_memcpy(&words, planes + plane * kPlaneBytes + v * sizeof words, sizeof words);
  return words;
}

/// Turns a block's codes into a byte for each weight: its level plus a bias. Without `Table`, the low four bits of a
/// code must be those of that byte.
template <class V, int Bits, bool Table>
class PackedLevels {
 public:
  using Words = typename V::Words;
  static constexpr int kBits = Bits;

  STROP_INLINE PackedLevels(const FormatInfo& format, int bias) {
    if constexpr (Bits == 8) {
      low_[0] = Words{} + static_cast<int>(bias * 0x01010101U);
    } else if constexpr (Bits < 4 || Table) {
      low_[0] = (format.levels != nullptr ? V::table(format.levels) : V::add_bytes(V::table(kCodes), -format.zero));
      low_[0] = V::add_bytes(low_[0], bias);
    }
    // A shuffle looks at four bits, so a table for each field among them saves moving it.
    const auto field = [](int index, int width) __attribute__((always_inline)) {
      return move_field(V::table(kCodes), index * width, width, 0);
    };
    if constexpr (Bits == 2) {
      low_[1] = V::look_up(low_[0], field(1, 2));
      low_[0] = V::look_up(low_[0], field(0, 2));
    }
    if constexpr (Bits == 3) {
      const Words codes = V::table(kCodes);
      low_[1] = V::look_up(low_[0], move_field(codes, 0, 2, 0) | move_field(codes, 3, 1, 2));
      low_[0] = V::look_up(low_[0], move_field(codes, 0, 3, 0));
    }
    STROP_UNROLL for (int index = 0; index < kHighFields; ++index) {
      if constexpr (Table) {
        // Biased, a level's complement differs from it in every bit up to the bias's.
        high_[index] = V::look_up(Words{} + (((2 * bias - 1) & 0xFF) << 8), field(index, 1));
      } else {
        high_[index] = V::add_bytes(field(index, Bits - 4) << 4, bias - format.zero);
      }
    }
  }

  /// An order in which groups that share bytes come one after the other.
  STROP_INLINE static constexpr int group_at(int step) { return Bits == 4 ? step / 2 + step % 2 * 4 : step; }

  /// One group of four inputs for the columns of vector `v`.
  STROP_INLINE Words read(const std::byte* planes, int group, int v) const {
    const auto field = [&](int plane, int from, int width, int to = 0) __attribute__((always_inline)) {
      return move_field(load_plane<V>(planes, plane, v), from, width, to);
    };
    if constexpr (Bits == 8) {
      return V::kUnsignedWeights ? load_plane<V>(planes, group, v) ^ low_[0] : load_plane<V>(planes, group, v);
    } else if constexpr (Bits == 2) {
      return V::look_up(low_[group % 2], field(group / 4, group / 2 % 2 * 4, 4));
    } else if constexpr (Bits == 3) {
      if (group < 6) return V::look_up(low_[0], field(group / 2, group % 2 * 3, 3));
      // The last two groups share the move of their top bits, and each has a table that ignores the other's.
      return V::look_up(low_[group % 2], field(group % 2, 6, 2) | field(2, 6, 2, 2));
    } else {
      Words levels = field(group % 4, group / 4 * 4, 4);
      if constexpr (Table) levels = V::look_up(low_[0], levels);
      if constexpr (Bits > 4) {
        const int nibble = group / kHighFields;
        levels ^= V::look_up(high_[group % kHighFields], field(4 + nibble / 2, nibble % 2 * 4, 4));
      }
      return levels;
    }
  }

 private:
  static constexpr int kHighFields = Bits == 5 ? 4 : Bits == 6 ? 2 : 0;
  static constexpr std::int8_t kCodes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  // Moves the field of `width` bits at bit `from` of each byte to bit `to`, and clears the rest.
  STROP_INLINE static Words move_field(Words bytes, int from, int width, int to) {
    return (from < to ? bytes << (to - from) : bytes >> (from - to)) & (((1 << width) - 1) << to) * 0x01010101;
  }

  Words low_[2]{};
  Words high_[4]{};
};

}  // namespace strop::cpu::simd

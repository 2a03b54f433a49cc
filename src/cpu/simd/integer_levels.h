#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Unpacks the integer formats to a byte for each weight, with the format's offset still in it. `read` gives one group
/// of four inputs for the columns of vector `v`.
template <class V>
struct PackedLevels {
  using Words = typename V::Words;

  /// Groups that share bytes come one after the other.
  template <class Block>
  STROP_INLINE static constexpr int group_at(int step) {
    return std::is_same_v<Block, Q4Block> ? step / 2 + step % 2 * 4 : step;
  }

  STROP_INLINE static Words read(const Q8Block& block, int group, int v) { return load(block.levels[group], v); }
  STROP_INLINE static Words read(const Q6Block& block, int group, int v) {
    return nibbles(block, group, v) | move_field(load(block.pairs[group / 4], v), group % 4 * 2, 2, 4);
  }
  STROP_INLINE static Words read(const Q5Block& block, int group, int v) {
    return nibbles(block, group, v) | move_field(load(block.tops, v), group, 1, 4);
  }
  STROP_INLINE static Words read(const Q4Block& block, int group, int v) { return nibbles(block, group, v); }
  STROP_INLINE static Words read(const Q3Block& block, int group, int v) {
    if (group < 6) return move_field(load(block.planes[group / 2], v), group % 2 * 3, 3, 0);
    return move_field(load(block.planes[group % 2], v), 6, 2, 0) | move_field(load(block.planes[2], v), group, 1, 2);
  }
  STROP_INLINE static Words read(const TernaryBlock& block, int group, int v) {
    return move_field(load(block.pairs[group / 4], v), group % 4 * 2, 2, 0);
  }

 private:
  STROP_INLINE static Words load(const void* plane, int v) {
    Words words;
    __builtin_memcpy(&words, static_cast<const std::byte*>(plane) + v * sizeof words, sizeof words);
    return words;
  }

  // Moves the field of `width` bits at bit `from` of each byte to bit `to`, and clears the rest.
  STROP_INLINE static Words move_field(Words bytes, int from, int width, int to) {
    return (from < to ? bytes << (to - from) : bytes >> (from - to)) & (((1 << width) - 1) << to) * 0x01010101;
  }

  template <class Block>
  STROP_INLINE static Words nibbles(const Block& block, int group, int v) {
    return move_field(load(block.nibbles[group % 4], v), group / 4 * 4, 4, 0);
  }
};

}  // namespace strop::cpu::simd

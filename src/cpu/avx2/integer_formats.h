#pragma once

#include "cpu/avx2/integer_inputs.h"
#include "cpu/avx2/vector.h"

// How each integer format meets its inputs. `levels` unpacks the weights of eight columns for one input word.
// A block's integer sum goes through `begin`, then `add` for each word, then `end`, which leaves int32 lanes.
namespace strop::cpu::avx2 {

STROP_INLINE __m256i load_half_panel(const void* group, int half) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(group) + half);
}

template <class Block>
STROP_INLINE __m256i load_nibbles(const Block& block, int group, int half) {
  const __m256i both = load_half_panel(block.nibbles[group % 4], half);
  return _mm256_and_si256(group < 4 ? both : _mm256_srli_epi16(both, 4), _mm256_set1_epi8(0x0F));
}

STROP_INLINE __m256i add_int16_pairs(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

struct Q8 {
  using Block = Q8Block;
  using Input = Int16Input;

  static constexpr int word_at(int step) { return step; }
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) {
    const __m256i bytes = load_half_panel(block.levels[word / 2], half);
    return _mm256_srai_epi16(word % 2 == 0 ? _mm256_slli_epi16(bytes, 8) : bytes, 8);
  }
  STROP_INLINE static __m256i begin(const Input& /*input*/) { return _mm256_setzero_si256(); }
  STROP_INLINE static __m256i add(__m256i sum, __m256i levels, __m256i word) {
    return _mm256_add_epi32(sum, _mm256_madd_epi16(levels, word));
  }
  STROP_INLINE static __m256i end(__m256i sum) { return sum; }
};

/// Moves the field of `width` bits at bit `from` of each byte to bit `to`, and clears the rest.
STROP_INLINE __m256i move_field(__m256i bytes, int from, int width, int to) {
  if (from != to) bytes = from < to ? _mm256_slli_epi16(bytes, to - from) : _mm256_srli_epi16(bytes, from - to);
  return _mm256_and_si256(bytes, _mm256_set1_epi8(static_cast<char>(((1 << width) - 1) << to)));
}

// Up to five bits, a lane's 16 products, less the offset, stay within 16 * 16 * 127. A whole block is therefore summed
// in int16, where wrapping on the way does no harm.
template <class PackedBlock>
struct SummedInInt16 {
  using Block = PackedBlock;
  using Input = Int8Input;

  static constexpr int word_at(int step) { return step; }
  STROP_INLINE static __m256i begin(const Input& input) {
    const __m256i offset = _mm256_set1_epi32(input.offset);
    constexpr int kShift = __builtin_ctz(Block::kOffset) - __builtin_ctz(Q4Block::kOffset);
    if constexpr (kShift > 0) return _mm256_slli_epi16(offset, kShift);
    if constexpr (kShift < 0) return _mm256_srai_epi16(offset, -kShift);
    return offset;
  }
  STROP_INLINE static __m256i add(__m256i sum, __m256i levels, __m256i word) {
    return _mm256_add_epi16(sum, _mm256_maddubs_epi16(levels, word));
  }
  STROP_INLINE static __m256i end(__m256i sum) { return add_int16_pairs(sum); }
};

struct Q5 : SummedInInt16<Q5Block> {
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) {
    return _mm256_or_si256(load_nibbles(block, word, half), move_field(load_half_panel(block.tops, half), word, 1, 4));
  }
};

struct Q4 : SummedInInt16<Q4Block> {
  /// Groups that share bytes come one after the other.
  static constexpr int word_at(int step) { return step / 2 + step % 2 * 4; }
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) { return load_nibbles(block, word, half); }
};

struct Q3 : SummedInInt16<Q3Block> {
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) {
    if (word < 6) return move_field(load_half_panel(block.planes[word / 2], half), word % 2 * 3, 3, 0);
    return _mm256_or_si256(move_field(load_half_panel(block.planes[word % 2], half), 6, 2, 0),
                           move_field(load_half_panel(block.planes[2], half), word, 1, 2));
  }
};

struct Ternary : SummedInInt16<TernaryBlock> {
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) {
    return move_field(load_half_panel(block.pairs[word / 4], half), word % 4 * 2, 2, 0);
  }
};

struct Q6 {
  using Block = Q6Block;
  using Input = Int8Input;

  static constexpr int word_at(int step) { return step; }
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) {
    const __m256i pairs = load_half_panel(block.pairs[word / 4], half);
    const int shift = 4 - word % 4 * 2;
    const __m256i moved = shift >= 0 ? _mm256_slli_epi16(pairs, shift) : _mm256_srli_epi16(pairs, -shift);
    return _mm256_or_si256(load_nibbles(block, word, half), _mm256_and_si256(moved, _mm256_set1_epi8(0x30)));
  }
  STROP_INLINE static __m256i begin(const Input& input) {
    return _mm256_madd_epi16(_mm256_set1_epi32(input.offset), _mm256_set1_epi16(Block::kOffset / Q4Block::kOffset));
  }
  STROP_INLINE static __m256i add(__m256i sum, __m256i levels, __m256i word) {
    return _mm256_add_epi32(sum, add_int16_pairs(_mm256_maddubs_epi16(levels, word)));
  }
  STROP_INLINE static __m256i end(__m256i sum) { return sum; }
};

/// A format whose blocks have been through `levels` already.
template <class Format>
struct Unpacked : Format {
  struct Block {
    float scales[kPanelWidth];
    __m256i levels[Format::Input::kWords][2];
  };
  static constexpr int word_at(int step) { return step; }
  STROP_INLINE static __m256i levels(const Block& block, int word, int half) { return block.levels[word][half]; }
};

}  // namespace strop::cpu::avx2

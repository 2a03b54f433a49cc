#pragma once

#include "cpu/avx2/vector.h"

namespace strop::cpu::avx2 {

/// What the integer loops in cpu/simd need of an ISA. Shifts and logic are the compiler's vector operators.
struct IntegerVector : Vector {
  using Words = std::int32_t __attribute__((vector_size(32)));
  static constexpr bool kUnsignedWeights = true;
  /// Without a dot product of bytes, narrow levels are quicker summed in int16, through the `pair` functions.
  static constexpr bool kSumsPairs = true;

  /// Rounds ties to even.
  STROP_INLINE static Words nearest(Floats value) { return words(_mm256_cvtps_epi32(value)); }
  STROP_INLINE static Words larger(Words a, Words b) { return words(_mm256_max_epi32(raw(a), raw(b))); }
  STROP_INLINE static int largest(Words value) {
    __m128i half = _mm_max_epi32(_mm256_castsi256_si128(raw(value)), _mm256_extracti128_si256(raw(value), 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
    return _mm_cvtsi128_si32(_mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1))));
  }
  /// Writes 32 lanes that each fit a signed byte.
  STROP_INLINE static void store_bytes(const Words (&lanes)[4], void* target) {
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(raw(lanes[0]), raw(lanes[1])),
                                              _mm256_packs_epi32(raw(lanes[2]), raw(lanes[3])));
    // Packing works within 128-bit halves, which leaves the words out of order.
    _mm256_storeu_si256(static_cast<__m256i*>(target),
                        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }

  /// Writes 32 lanes as int16, each four of them in the order 0, 2, 1, 3.
  STROP_INLINE static void store_even_and_odd(const Words (&lanes)[4], void* target) {
    STROP_UNROLL for (int v = 0; v < 2; ++v) {
      const __m256i packed =
          _mm256_permute4x64_epi64(_mm256_packs_epi32(raw(lanes[2 * v]), raw(lanes[2 * v + 1])), 0xD8);
      _mm256_storeu_si256(static_cast<__m256i*>(target) + v,
                          _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(packed, 0xD8), 0xD8));
    }
  }

  /// Four bytes of inputs, ready to meet every lane of weights. The four bytes after them may be read too.
  STROP_INLINE static Words input_word(const std::int32_t* word) { return words(_mm256_set1_epi32(*word)); }
  /// Adds each lane's four products. Without VNNI, each pair of them must fit int16.
  STROP_INLINE static Words dot(Words sum, Words weights, Words word) {
    const __m256i pairs = _mm256_maddubs_epi16(raw(weights), raw(word));
    return words(_mm256_add_epi32(raw(sum), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
  }

  /// The sum of two products in each int16.
  STROP_INLINE static Words multiply_pairs(Words weights, Words word) {
    return words(_mm256_maddubs_epi16(raw(weights), raw(word)));
  }
  STROP_INLINE static Words add_pairs(Words a, Words b) { return words(_mm256_add_epi16(raw(a), raw(b))); }
  /// The sum of each lane's two int16 times their factors.
  STROP_INLINE static Words join_pairs(Words sum, Words factors) {
    return words(_mm256_madd_epi16(raw(sum), raw(factors)));
  }
  /// Unsigned bytes 0 and 2 of each lane as int16, or else bytes 1 and 3.
  STROP_INLINE static Words bytes_as_pair(Words bytes, bool odd) {
    return odd ? words(_mm256_srli_epi16(raw(bytes), 8)) : bytes & 0x00FF00FF;
  }
  /// Signed byte `index` of each lane, in both of its int16.
  STROP_INLINE static Words byte_as_pair(Words bytes, int index) {
    const Words places = (Words{0, 4, 8, 12, 0, 4, 8, 12} + index) * 0x01010101;
    return words(_mm256_srai_epi16(raw(look_up(bytes, places)), 8));
  }

  /// Sixteen bytes for look_up, whose indices are bytes below 16.
  STROP_INLINE static Words table(const std::int8_t* bytes) {
    return words(_mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
  }
  STROP_INLINE static Words look_up(Words entries, Words indices) {
    return words(_mm256_shuffle_epi8(raw(entries), raw(indices)));
  }
  STROP_INLINE static Words add_bytes(Words bytes, int amount) {
    return words(_mm256_add_epi8(raw(bytes), _mm256_set1_epi8(static_cast<char>(amount))));
  }

  STROP_INLINE static __m256i raw(Words value) { return reinterpret_cast<__m256i>(value); }
  STROP_INLINE static Words words(__m256i value) { return reinterpret_cast<Words>(value); }
};

}  // namespace strop::cpu::avx2

#pragma once

#include "cpu/avx512/vector.h"
// After the intrinsics have been included without warnings.
#include "cpu/avx2/integer_vector.h"

namespace strop::cpu::avx512 {

/// As avx2::IntegerVector, which describes the members.
struct IntegerVector : Vector {
  using Words = std::int32_t __attribute__((vector_size(64)));
  static constexpr bool kUnsignedWeights = true;
  static constexpr bool kSumsPairs = false;

  STROP_INLINE static Words nearest(Floats value) { return words(_mm512_cvtps_epi32(value)); }
  STROP_INLINE static Words larger(Words a, Words b) { return words(_mm512_max_epi32(raw(a), raw(b))); }
  STROP_INLINE static int largest(Words value) { return Half::largest(Half::larger(low(value), high(value))); }
  STROP_INLINE static void store_bytes(const Words (&lanes)[2], void* target) {
    STROP_UNROLL for (int v = 0; v < 2; ++v) {
      _mm_storeu_si128(static_cast<__m128i*>(target) + v, _mm512_cvtsepi32_epi8(raw(lanes[v])));
    }
  }

  STROP_INLINE static Words input_word(const std::int32_t* word) { return words(_mm512_set1_epi32(*word)); }
  STROP_INLINE static Words dot(Words sum, Words weights, Words word) {
    return words(_mm512_dpbusd_epi32(raw(sum), raw(weights), raw(word)));
  }

  STROP_INLINE static Words table(const std::int8_t* bytes) {
    return words(_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes))));
  }
  STROP_INLINE static Words look_up(Words entries, Words indices) {
    return words(_mm512_shuffle_epi8(raw(entries), raw(indices)));
  }
  STROP_INLINE static Words add_bytes(Words bytes, int amount) {
    return words(_mm512_add_epi8(raw(bytes), _mm512_set1_epi8(static_cast<char>(amount))));
  }

 private:
  using Half = avx2::IntegerVector;

  STROP_INLINE static __m512i raw(Words value) { return reinterpret_cast<__m512i>(value); }
  STROP_INLINE static Words words(__m512i value) { return reinterpret_cast<Words>(value); }
  STROP_INLINE static Half::Words low(Words value) { return Half::words(_mm512_castsi512_si256(raw(value))); }
  STROP_INLINE static Half::Words high(Words value) { return Half::words(_mm512_extracti64x4_epi64(raw(value), 1)); }
};

}  // namespace strop::cpu::avx512

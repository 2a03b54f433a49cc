#pragma once

#include <immintrin.h>

#include <cstddef>

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::avx2 {

/// What the loops in cpu/simd need of an ISA. Arithmetic and comparisons are the compiler's vector operators.
struct Vector {
  using Floats = __m256;
  using Mask = __m256i;
  static constexpr int kLanes = 8;
  /// Vector registers that a matmul tile may fill with sums.
  static constexpr int kAccumulators = 12;
  // Zen 3 reads fastest with these short distances.
  static constexpr TileShapes kTiles{.float_bytes_ahead = 1152, .wide_bytes_ahead = 256, .narrow_bytes_ahead = 896};

  STROP_INLINE static Floats all(float value) { return _mm256_set1_ps(value); }

  STROP_INLINE static Floats load(const float* source) { return _mm256_loadu_ps(source); }
  STROP_INLINE static Floats load(const F16* source) { return _mm256_cvtph_ps(load_halves(source)); }
  STROP_INLINE static Floats load(const BF16* source) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(source)), 16));
  }
  STROP_INLINE static void store(float* target, Floats value) { _mm256_storeu_ps(target, value); }
  STROP_INLINE static void store(F16* target, Floats value) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  /// Reads 16 bytes at `offset` in each of kLanes columns. Vector i gets every column's i-th 32-bit word.
  STROP_INLINE static void load_across(const std::byte* const* columns, std::size_t offset, Floats (&words)[4]) {
    Floats rows[4];
    STROP_UNROLL for (int i = 0; i < 4; ++i) {
      rows[i] = _mm256_loadu2_m128(reinterpret_cast<const float*>(columns[i + 4] + offset),
                                   reinterpret_cast<const float*>(columns[i] + offset));
    }
    const Floats low[2] = {_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])};
    const Floats high[2] = {_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    words[0] = _mm256_shuffle_ps(low[0], low[1], 0x44);
    words[1] = _mm256_shuffle_ps(low[0], low[1], 0xEE);
    words[2] = _mm256_shuffle_ps(high[0], high[1], 0x44);
    words[3] = _mm256_shuffle_ps(high[0], high[1], 0xEE);
  }
  /// The `index`-th element, of the tag's type, in each 32-bit word.
  STROP_INLINE static Floats element(Floats words, int /*index*/, float /*tag*/) { return words; }
  STROP_INLINE static Floats element(Floats words, int index, BF16 /*tag*/) {
    const __m256i bits = _mm256_castps_si256(words);
    return _mm256_castsi256_ps(index == 0 ? _mm256_slli_epi32(bits, 16) : bits & _mm256_set1_epi32(-0x10000));
  }
  STROP_INLINE static Floats element(Floats words, int index, F16 /*tag*/) {
    const __m256i evens_first =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i sorted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(_mm256_castps_si256(words), evens_first), 0xD8);
    return _mm256_cvtph_ps(index == 0 ? _mm256_castsi256_si128(sorted) : _mm256_extracti128_si256(sorted, 1));
  }

  /// The first `count` lanes. Memory under the others is not touched, and they load as zero.
  STROP_INLINE static Mask first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  STROP_INLINE static Floats load(const float* source, Mask mask) { return _mm256_maskload_ps(source, mask); }
  STROP_INLINE static void store(float* target, Floats value, Mask mask) { _mm256_maskstore_ps(target, mask, value); }
  STROP_INLINE static Floats select(Mask mask, Floats inside, Floats outside) {
    return _mm256_blendv_ps(outside, inside, _mm256_castsi256_ps(mask));
  }

  /// a * b + c, rounded once.
  STROP_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  /// NaN in `value` survives these two.
  STROP_INLINE static Floats at_least(Floats value, Floats bound) { return _mm256_max_ps(bound, value); }
  STROP_INLINE static Floats at_most(Floats value, Floats bound) { return _mm256_min_ps(bound, value); }
  STROP_INLINE static Floats abs(Floats value) { return _mm256_andnot_ps(all(-0.0F), value); }
  STROP_INLINE static Floats round(Floats value) {
    return _mm256_round_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }
  /// Of whole numbers from -126 to 127.
  STROP_INLINE static Floats power_of_two(Floats exponent) {
    const __m256i biased = _mm256_add_epi32(_mm256_cvtps_epi32(exponent), _mm256_set1_epi32(127));
    return _mm256_castsi256_ps(_mm256_slli_epi32(biased, 23));
  }

  STROP_INLINE static float sum(Floats value) {
    __m128 half = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    half += _mm_movehl_ps(half, half);
    return _mm_cvtss_f32(half + _mm_movehdup_ps(half));
  }
  STROP_INLINE static float maximum(Floats value) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ps(half, _mm_movehdup_ps(half)));
  }
  STROP_INLINE static bool any_equal(Floats a, Floats b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ)) != 0;
  }

 private:
  STROP_INLINE static __m128i load_halves(const void* source) {
    return _mm_loadu_si128(static_cast<const __m128i*>(source));
  }
};

}  // namespace strop::cpu::avx2

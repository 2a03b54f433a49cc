#pragma once

// g++ 12 reports the vectors that these intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "cpu/avx2/table.h"
#include "cpu/avx2/vector.h"

namespace strop::cpu::avx512 {

/// As avx2::Vector, which describes the members. A vector is a whole panel.
struct Vector {
  using Floats = __m512;
  using Mask = __mmask16;
  static constexpr int kLanes = 16;
  static constexpr int kAccumulators = 24;
  static constexpr TileShapes kTiles{.float_rows = 6, .float_panels = 4, .integer_rows = 6, .integer_panels = 2};

  STROP_INLINE static const Kernels& narrower() { return avx2::table(); }

  STROP_INLINE static Floats all(float value) { return _mm512_set1_ps(value); }

  STROP_INLINE static Floats load(const float* source) { return _mm512_loadu_ps(source); }
  STROP_INLINE static Floats load(const F16* source) { return _mm512_cvtph_ps(load_halves(source)); }
  STROP_INLINE static Floats load(const BF16* source) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(source)), 16));
  }
  STROP_INLINE static void store(float* target, Floats value) { _mm512_storeu_ps(target, value); }
  STROP_INLINE static void store(F16* target, Floats value) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }

  STROP_INLINE static void load_across(const std::byte* const* columns, std::size_t offset, Floats (&words)[4]) {
    Half::Floats first[4];
    Half::Floats second[4];
    Half::load_across(columns, offset, first);
    Half::load_across(columns + Half::kLanes, offset, second);
    STROP_UNROLL for (int i = 0; i < 4; ++i) words[i] = join(first[i], second[i]);
  }
  template <class Tag>
  STROP_INLINE static Floats element(Floats words, int index, Tag tag) {
    return join(Half::element(low(words), index, tag), Half::element(high(words), index, tag));
  }

  STROP_INLINE static Mask first(int count) { return count <= 0 ? 0 : count >= kLanes ? 0xFFFF : (1U << count) - 1; }
  STROP_INLINE static Floats load(const float* source, Mask mask) { return _mm512_maskz_loadu_ps(mask, source); }
  STROP_INLINE static void store(float* target, Floats value, Mask mask) { _mm512_mask_storeu_ps(target, mask, value); }
  STROP_INLINE static Floats select(Mask mask, Floats inside, Floats outside) {
    return _mm512_mask_blend_ps(mask, outside, inside);
  }

  STROP_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  STROP_INLINE static Floats at_least(Floats value, Floats bound) { return _mm512_max_ps(bound, value); }
  STROP_INLINE static Floats at_most(Floats value, Floats bound) { return _mm512_min_ps(bound, value); }
  STROP_INLINE static Floats abs(Floats value) { return _mm512_abs_ps(value); }
  STROP_INLINE static Floats round(Floats value) {
    return _mm512_roundscale_ps(value, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }
  STROP_INLINE static Floats power_of_two(Floats exponent) {
    const __m512i biased = _mm512_add_epi32(_mm512_cvtps_epi32(exponent), _mm512_set1_epi32(127));
    return _mm512_castsi512_ps(_mm512_slli_epi32(biased, 23));
  }

  STROP_INLINE static float sum(Floats value) { return Half::sum(low(value) + high(value)); }
  STROP_INLINE static float maximum(Floats value) { return Half::maximum(_mm256_max_ps(low(value), high(value))); }
  STROP_INLINE static bool any_equal(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ) != 0; }

 private:
  using Half = avx2::Vector;

  STROP_INLINE static __m256i load_halves(const void* source) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(source));
  }
  STROP_INLINE static Half::Floats low(Floats value) { return _mm512_castps512_ps256(value); }
  STROP_INLINE static Half::Floats high(Floats value) { return _mm512_extractf32x8_ps(value, 1); }
  STROP_INLINE static Floats join(Half::Floats first, Half::Floats second) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(first), second, 1);
  }
};

}  // namespace strop::cpu::avx512

#pragma once

// AVX-512 on a CPU with AVX2.
#define STROP_PIN(vector) static_cast<void>(vector)
#include <immintrin.h>
#define SIMDE_X86_AVX512F_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512BW_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512DQ_ENABLE_NATIVE_ALIASES
#define SIMDE_X86_AVX512VNNI_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/abs.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/avx512/slli.h>
#include <simde/x86/avx512/storeu.h>

// What SIMDe 0.7 lacks, from halves.
namespace emulated {

template <class Half, class Whole>
inline Half half(Whole whole, int index) {
  Half part;
  __builtin_memcpy(&part, reinterpret_cast<const char*>(&whole) + index * sizeof part, sizeof part);
  return part;
}

template <class Whole, class Half>
inline Whole join(Half low, Half high) {
  const Half both[2] = {low, high};
  return __builtin_bit_cast(Whole, both);
}

// Inlined into every unrolled tile, these would take a minute to compile.
[[gnu::noinline]] inline __m512i dpbusd(__m512i sum, __m512i a, __m512i b) {
  return simde_mm512_dpbusd_epi32(sum, a, b);
}
[[gnu::noinline]] inline __m512i shuffle_epi8(__m512i a, __m512i b) { return simde_mm512_shuffle_epi8(a, b); }
[[gnu::noinline]] inline __m512 fmadd_ps(__m512 a, __m512 b, __m512 c) { return simde_mm512_fmadd_ps(a, b, c); }
[[gnu::noinline]] inline __m512i set1_epi32(int value) { return simde_mm512_set1_epi32(value); }

inline __m512 cvtph_ps(__m256i x) {
  return join<__m512>(_mm256_cvtph_ps(half<__m128i>(x, 0)), _mm256_cvtph_ps(half<__m128i>(x, 1)));
}

template <int Rounding>
inline __m256i cvtps_ph(__m512 x) {
  return join<__m256i>(_mm256_cvtps_ph(half<__m256>(x, 0), Rounding), _mm256_cvtps_ph(half<__m256>(x, 1), Rounding));
}

inline __m512i cvtepu16_epi32(__m256i x) {
  return join<__m512i>(_mm256_cvtepu16_epi32(half<__m128i>(x, 0)), _mm256_cvtepu16_epi32(half<__m128i>(x, 1)));
}

inline __m512i cvtps_epi32(__m512 x) {
  return join<__m512i>(_mm256_cvtps_epi32(half<__m256>(x, 0)), _mm256_cvtps_epi32(half<__m256>(x, 1)));
}

inline __m512 maskz_loadu_ps(unsigned mask, const void* source) {
  float lanes[16]{};
  for (int lane = 0; lane < 16; ++lane) {
    if ((mask >> lane & 1U) != 0) __builtin_memcpy(lanes + lane, static_cast<const char*>(source) + 4 * lane, 4);
  }
  return __builtin_bit_cast(__m512, lanes);
}

inline void mask_storeu_ps(float* target, unsigned mask, __m512 x) {
  for (int lane = 0; lane < 16; ++lane) {
    if ((mask >> lane & 1U) != 0) target[lane] = x[lane];
  }
}

}  // namespace emulated

#undef _mm512_dpbusd_epi32
#undef _mm512_shuffle_epi8
#undef _mm512_fmadd_ps
#undef _mm512_set1_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_extractf32x8_ps
#define _mm512_dpbusd_epi32 emulated::dpbusd
#define _mm512_shuffle_epi8 emulated::shuffle_epi8
#define _mm512_fmadd_ps emulated::fmadd_ps
#define _mm512_set1_epi32 emulated::set1_epi32
#define _mm512_cvtph_ps emulated::cvtph_ps
#define _mm512_cvtps_ph(x, rounding) emulated::cvtps_ph<rounding>(x)
#define _mm512_cvtepu16_epi32 emulated::cvtepu16_epi32
#define _mm512_cvtps_epi32 emulated::cvtps_epi32
#define _mm512_maskz_loadu_ps emulated::maskz_loadu_ps
#define _mm512_mask_storeu_ps emulated::mask_storeu_ps
#define _mm512_extractf32x8_ps emulated::half<__m256>

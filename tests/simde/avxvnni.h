#pragma once

// AVX-VNNI on a CPU with AVX2. SIMDe knows the instruction by the name of its AVX-512 encoding.
#include <immintrin.h>
#include <simde/x86/avx512/dpbusd.h>

[[gnu::noinline]] static __m256i emulated_dpbusd(__m256i sum, __m256i a, __m256i b) {
  return simde_mm256_dpbusd_epi32(sum, a, b);
}
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd

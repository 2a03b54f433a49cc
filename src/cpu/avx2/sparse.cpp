#include "cpu/avx2/table.h"
#include "cpu/avx2/vector.h"
#include "cpu/simd/indexed_product.h"

namespace strop::cpu::avx2 {
namespace {

void narrow_bf16(const float* values, int count, BF16* output) {
  using Words = std::uint32_t __attribute__((vector_size(32)));
  int i = 0;
  for (; i + Vector::kLanes <= count; i += Vector::kLanes) {
    const auto bits = reinterpret_cast<Words>(Vector::load(values + i));
    const Words rounded = (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
    const auto words = reinterpret_cast<__m256i>((bits & 0x7FFFFFFFU) > 0x7F800000U ? bits >> 16 | 0x40U : rounded);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(output + i),
                     _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  }
  for (; i < count; ++i) output[i] = to_bf16(values[i]);
}

}  // namespace

void add_sparse_kernels(Kernels& table) {
  table.multiply_indexed = simd::IndexedKernel<Vector>::multiply;
  table.narrow_bf16 = narrow_bf16;
}

}  // namespace strop::cpu::avx2

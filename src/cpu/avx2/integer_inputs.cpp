#include "cpu/avx2/integer_inputs.h"

#include "cpu/avx2/integer_vector.h"
#include "cpu/simd/rounded_block.h"

namespace strop::cpu::avx2 {
namespace {

using V = IntegerVector;
using Rounded = simd::RoundedBlock<V>;

}  // namespace

void encode_int8(const float* row, int depth, std::byte* out) {
  auto* block = reinterpret_cast<Int8Input*>(out);
  for (int k = 0; k < depth; k += kBlockDepth, ++block) {
    const Rounded rounded(row + k, depth - k, 127);
    V::store_bytes(rounded.levels, block->words);
    block->scale = rounded.scale;

    const __m256i words = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(block->words));
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(Q4Block::kOffset), words);
    __m128i sums = _mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, _MM_SHUFFLE(1, 0, 3, 2)));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, _MM_SHUFFLE(2, 3, 0, 1)));
    block->offset = _mm_cvtsi128_si32(_mm_sub_epi16(_mm_setzero_si128(), sums));
  }
}

void encode_int16(const float* row, int depth, std::byte* out) {
  constexpr int kEvensFirst = _MM_SHUFFLE(3, 1, 2, 0);
  auto* block = reinterpret_cast<Int16Input*>(out);
  for (int k = 0; k < depth; k += kBlockDepth, ++block) {
    const Rounded rounded(row + k, depth - k, 32767);
    STROP_UNROLL for (int v = 0; v < Rounded::kVectors; v += 2) {
      const __m256i packed = _mm256_packs_epi32(_mm256_shuffle_epi32(V::raw(rounded.levels[v]), kEvensFirst),
                                                _mm256_shuffle_epi32(V::raw(rounded.levels[v + 1]), kEvensFirst));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(block->words) + v / 2,
                          _mm256_permute4x64_epi64(packed, kEvensFirst));
    }
    block->scale = rounded.scale;
  }
}

}  // namespace strop::cpu::avx2

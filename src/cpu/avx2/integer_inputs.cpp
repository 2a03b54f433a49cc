#include "cpu/avx2/integer_inputs.h"

#include "cpu/avx2/vector.h"

namespace strop::cpu::avx2 {
namespace {

constexpr int kVectors = kBlockDepth / Vector::kLanes;

struct Rounded {
  __m256i levels[kVectors];
  float scale;
};

STROP_INLINE Rounded round_block(const float* values, int count, float max_level) {
  __m256 x[kVectors];
  // Magnitudes are compared as integers, where NaN is the largest, so that it reaches the scale.
  __m256i bits = _mm256_setzero_si256();
  STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
    const float* source = values + v * Vector::kLanes;
    x[v] =
        count >= kBlockDepth ? Vector::load(source) : Vector::load(source, Vector::first(count - v * Vector::kLanes));
    bits = _mm256_max_epi32(bits, _mm256_castps_si256(Vector::abs(x[v])));
  }
  __m128i half = _mm_max_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
  half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(1, 0, 3, 2)));
  half = _mm_max_epi32(half, _mm_shuffle_epi32(half, _MM_SHUFFLE(2, 3, 0, 1)));
  const float largest = _mm_cvtss_f32(_mm_castsi128_ps(half));
  const float inverse = largest > 0x1p-100F ? max_level / largest : 0.0F;
  Rounded rounded;
  rounded.scale = largest / max_level;
  STROP_UNROLL for (int v = 0; v < kVectors; ++v) rounded.levels[v] = _mm256_cvtps_epi32(x[v] * inverse);
  return rounded;
}

}  // namespace

void encode_int8(const float* row, int depth, std::byte* out) {
  auto* block = reinterpret_cast<Int8Input*>(out);
  for (int k = 0; k < depth; k += kBlockDepth, ++block) {
    const Rounded rounded = round_block(row + k, depth - k, 127);
    const __m256i low = _mm256_packs_epi32(rounded.levels[0], rounded.levels[1]);
    const __m256i high = _mm256_packs_epi32(rounded.levels[2], rounded.levels[3]);
    // Packing works within 128-bit halves, which leaves the words out of order.
    const __m256i words =
        _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(block->words), words);
    block->scale = rounded.scale;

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
    const Rounded rounded = round_block(row + k, depth - k, 32767);
    STROP_UNROLL for (int v = 0; v < kVectors; v += 2) {
      const __m256i packed = _mm256_packs_epi32(_mm256_shuffle_epi32(rounded.levels[v], kEvensFirst),
                                                _mm256_shuffle_epi32(rounded.levels[v + 1], kEvensFirst));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(block->words) + v / 2,
                          _mm256_permute4x64_epi64(packed, kEvensFirst));
    }
    block->scale = rounded.scale;
  }
}

}  // namespace strop::cpu::avx2

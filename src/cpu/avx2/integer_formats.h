#pragma once

#include "cpu/avx2/integer_inputs.h"
#include "cpu/avx2/integer_vector.h"
#include "cpu/simd/integer_levels.h"
#include "cpu/simd/integer_product.h"

// How each integer format meets its inputs on a CPU without a byte dot product; see simd::IntegerProduct.
namespace strop::cpu::avx2 {

/// A format whose blocks have been through `levels` already.
template <class Format>
struct Wide : Format {
  using Block = simd::UnpackedBlock<IntegerVector, Format::kSteps>;

  static constexpr int word_at(int step) { return step; }
  STROP_INLINE static IntegerVector::Words levels(const Block& block, int word, int v) { return block.levels[word][v]; }
};

template <class Format, class PackedBlock, class Inputs>
struct OnePass : IntegerVector {
  using Block = PackedBlock;
  using Input = Inputs;
  using Unpacked = Wide<Format>;
  using Levels = simd::PackedLevels<IntegerVector>;
  static constexpr int kParts = 1;
  static constexpr int kSteps = Input::kWords;

  static constexpr int word_at(int step) { return Levels::group_at<Block>(step); }
  STROP_INLINE static Words levels(const Block& block, int word, int v) { return Levels::read(block, word, v); }
  STROP_INLINE static Words unpack(const Block& block, int word, int v) { return Format::levels(block, word, v); }
  STROP_INLINE static Words end(Words sum) { return sum; }
};

struct Q8 : OnePass<Q8, Q8Block, Int16Input> {
  STROP_INLINE static Words levels(const Block& block, int word, int v) {
    const __m256i bytes = raw(Levels::read(block, word / 2, v));
    return words(_mm256_srai_epi16(word % 2 == 0 ? _mm256_slli_epi16(bytes, 8) : bytes, 8));
  }
  STROP_INLINE static Words begin(const Input& /*input*/, int /*part*/, Words /*sum*/) { return Words{}; }
  STROP_INLINE static Words add(Words sum, Words levels, Words word) {
    return words(_mm256_add_epi32(raw(sum), _mm256_madd_epi16(raw(levels), raw(word))));
  }
};

struct Q6 : OnePass<Q6, Q6Block, Int8Input> {
  STROP_INLINE static Words begin(const Input& input, int /*part*/, Words /*sum*/) {
    const __m256i factor = _mm256_set1_epi16(Block::kOffset / Q4Block::kOffset);
    return words(_mm256_madd_epi16(_mm256_set1_epi32(input.offset), factor));
  }
  STROP_INLINE static Words add(Words sum, Words levels, Words word) { return dot(sum, levels, word); }
};

// Up to five bits, a lane's 16 products, less the offset, stay within 16 * 16 * 127. A whole block is therefore summed
// in int16, where wrapping on the way does no harm.
template <class PackedBlock>
struct SummedInInt16 : OnePass<SummedInInt16<PackedBlock>, PackedBlock, Int8Input> {
  using V = IntegerVector;
  using Words = V::Words;

  STROP_INLINE static Words begin(const Int8Input& input, int /*part*/, Words /*sum*/) {
    const __m256i offset = _mm256_set1_epi32(input.offset);
    constexpr int kShift = __builtin_ctz(PackedBlock::kOffset) - __builtin_ctz(Q4Block::kOffset);
    if constexpr (kShift > 0) return V::words(_mm256_slli_epi16(offset, kShift));
    if constexpr (kShift < 0) return V::words(_mm256_srai_epi16(offset, -kShift));
    return V::words(offset);
  }
  STROP_INLINE static Words add(Words sum, Words levels, Words word) {
    return V::words(_mm256_add_epi16(V::raw(sum), _mm256_maddubs_epi16(V::raw(levels), V::raw(word))));
  }
  STROP_INLINE static Words end(Words sum) { return V::words(_mm256_madd_epi16(V::raw(sum), _mm256_set1_epi16(1))); }
};

}  // namespace strop::cpu::avx2

#include "cpu/avx2/integer_vector.h"
#include "cpu/avx2/table.h"
#include "cpu/simd/kv_expansion.h"
#include "weights/kv_codes.h"

namespace strop::cpu::avx2 {
namespace {

template <int Bits>
class KvLevels {
 public:
  STROP_INLINE KvLevels() {
    if constexpr (Bits == 4) {
      // Shifting a code's sign into place shifts its index along, and this cancels that.
      const __m256i indices = _mm256_slli_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 28);
      table_ = _mm256_xor_ps(Vector::load(kKvMagnitudes4), _mm256_castsi256_ps(indices));
    } else {
      const float even = Bits == 2 ? kKvMagnitudes2[0] : kKvMagnitudes1[0];
      const __m128 four = Bits == 2 ? _mm_setr_ps(even, kKvMagnitudes2[1], -even, -kKvMagnitudes2[1])
                                    : _mm_setr_ps(even, -even, even, -even);
      table_ = _mm256_set_m128(four, four);
    }
  }

  STROP_INLINE __m256 operator()(IntegerVector::Words words) const {
    const __m256i codes = IntegerVector::raw(words);
    if constexpr (Bits == 8) return _mm256_cvtepi32_ps(_mm256_srai_epi32(_mm256_slli_epi32(codes, 24), 24));
    if constexpr (Bits == 4)
      return _mm256_xor_ps(_mm256_permutevar8x32_ps(table_, codes), _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
    return _mm256_permutevar_ps(table_, codes);
  }

  STROP_INLINE static __m256 widen(const std::byte* codes) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(codes)));
  }

 private:
  __m256 table_;
};

}  // namespace

void add_kv_kernels(Kernels& table) { simd::KvExpansion<IntegerVector, KvLevels>::add_to(table); }

}  // namespace strop::cpu::avx2

#include <cstring>

#include "cpu/avx2/table.h"
#include "cpu/avx2/vector.h"
#include "cpu/kv_tile.h"
#include "weights/kv_codes.h"

namespace strop::cpu::avx2 {
namespace {

// Turns the code in the low bits of each lane into its level.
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

  STROP_INLINE __m256 operator()(__m256i codes) const {
    if constexpr (Bits == 8) return _mm256_cvtepi32_ps(_mm256_srai_epi32(_mm256_slli_epi32(codes, 24), 24));
    if constexpr (Bits == 4)
      return _mm256_xor_ps(_mm256_permutevar8x32_ps(table_, codes), _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
    return _mm256_permutevar_ps(table_, codes);
  }

 private:
  __m256 table_;
};

template <int Bits>
struct KeyExpansion {
  static void run(const KvTile tile, float* out) {
    constexpr int kPerWord = 32 / Bits;
    const KvLevels<Bits> levels;
    for (int position = 0; position < tile.positions; position += kPanelWidth) {
      const std::byte* panel = tile.data + position * tile.position_bytes;
      const auto* scales = reinterpret_cast<const BF16*>(panel);
      const auto* words = reinterpret_cast<const __m256i*>(scales + kPanelWidth) + tile.first_dimension / kPerWord * 2;
      const __m256 scale[2] = {Vector::load(scales), Vector::load(scales + Vector::kLanes)};
      float* row = out + position * KvTile::kSide;
      __builtin_prefetch(panel + tile.prefetch_bytes);
      for (int dimension = 0; dimension < tile.dimensions; dimension += kPerWord, words += 2) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(words) + tile.prefetch_bytes);
        const __m256i word[2] = {_mm256_loadu_si256(words), _mm256_loadu_si256(words + 1)};
        STROP_UNROLL for (int i = 0; i < kPerWord; ++i, row += kPanelWidth) {
          STROP_UNROLL for (int half = 0; half < 2; ++half) {
            Vector::store(row + half * Vector::kLanes, levels(_mm256_srli_epi32(word[half], i * Bits)) * scale[half]);
          }
        }
      }
    }
  }
};

template <int Bits>
struct ValueExpansion {
  static void run(const KvTile tile, float* out) {
    // A step takes a word of codes, or two of q8.
    constexpr int kVectors = Bits == 8 ? 1 : 4 / Bits;
    const KvLevels<Bits> levels;
    const __m256i shifts = _mm256_setr_epi32(0, Bits, 2 * Bits, 3 * Bits, 4 * Bits, 5 * Bits, 6 * Bits, 7 * Bits);
    for (int position = 0; position < tile.positions; ++position, out += KvTile::kSide) {
      const std::byte* row = tile.data + position * tile.position_bytes;
      const std::byte* codes = row + sizeof(BF16) + tile.first_dimension * Bits / 8;
      __builtin_prefetch(codes + tile.prefetch_bytes);
      const __m256 scale = Vector::all(to_float(*reinterpret_cast<const BF16*>(row)));
      _Pragma("GCC unroll 2") for (int i = 0; i < tile.dimensions; i += kVectors * Vector::kLanes) {
        if constexpr (Bits == 8) {
          const __m256i bytes = _mm256_cvtepi8_epi32(_mm_loadu_si64(codes + i));
          Vector::store(out + i, _mm256_cvtepi32_ps(bytes) * scale);
        } else {
          int word = 0;
          std::memcpy(&word, codes + static_cast<unsigned>(i) * Bits / 8, sizeof word);
          const __m256i lanes = _mm256_srlv_epi32(_mm256_set1_epi32(word), shifts);
          STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
            Vector::store(out + i + v * Vector::kLanes, levels(_mm256_srli_epi32(lanes, v * 8 * Bits)) * scale);
          }
        }
      }
    }
  }
};

template <template <int> class Expansion>
void expand_kv(const KvTile& tile, float* out) {
  if (tile.format == KvFormat::kQ8) return Expansion<8>::run(tile, out);
  if (tile.format == KvFormat::kQ4) return Expansion<4>::run(tile, out);
  if (tile.format == KvFormat::kQ2) return Expansion<2>::run(tile, out);
  Expansion<1>::run(tile, out);
}

}  // namespace

void add_kv_kernels(Kernels& table) {
  table.expand_keys = expand_kv<KeyExpansion>;
  table.expand_values = expand_kv<ValueExpansion>;
}

}  // namespace strop::cpu::avx2

#include "cpu/avxvnni/table.h"

#include "cpu/avx2/integer_vector.h"
#include "cpu/avx2/table.h"
#include "cpu/simd/integer_product.h"
#include "cpu/simd/probes.h"

namespace strop::cpu::avxvnni {
namespace {

struct IntegerVector : avx2::IntegerVector {
  static constexpr bool kSumsPairs = false;
  // Two dot products start in each cycle and take five, so ten sums are needed.
  static constexpr TileShapes kTiles{.integer_rows = 5};

  STROP_INLINE static Words dot(Words sum, Words weights, Words word) {
    return words(_mm256_dpbusd_avx_epi32(raw(sum), raw(weights), raw(word)));
  }
};

}  // namespace

const Kernels& table() {
  static const Kernels kernels = [] {
    Kernels table = avx2::table();
    table.name = "avxvnni";
    table.tiles = IntegerVector::kTiles;
    simd::IntegerProducts<IntegerVector>::add_to(table);
    simd::ProbeLoops<IntegerVector>::add_to(table);
    return table;
  }();
  return kernels;
}

}  // namespace strop::cpu::avxvnni

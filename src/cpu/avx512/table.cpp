#include "cpu/avx512/table.h"

#include "cpu/avx512/integer_vector.h"
#include "cpu/simd/probes.h"
#include "cpu/simd/row_kernels.h"

namespace strop::cpu::avx512 {

const Kernels& table() {
  static const Kernels kernels = [] {
    // Narrow products and KV expansion stay as they are: loads and stores bound them, not the width of a vector.
    Kernels table = Vector::narrower();
    table.name = "avx512";
    table.tiles = Vector::kTiles;
    simd::RowKernels<Vector>::add_to(table);
    simd::ProbeLoops<IntegerVector>::add_to(table);
    add_float_products(table);
    add_integer_products(table);
    return table;
  }();
  return kernels;
}

}  // namespace strop::cpu::avx512

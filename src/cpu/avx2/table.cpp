#include "cpu/avx2/table.h"

#include "cpu/avx2/integer_vector.h"
#include "cpu/simd/probes.h"
#include "cpu/simd/row_kernels.h"

namespace strop::cpu::avx2 {

const Kernels& table() {
  static const Kernels kernels = [] {
    Kernels table{.name = "avx2"};
    simd::RowKernels<Vector>::add_to(table);
    add_float_products(table);
    add_integer_products(table);
    add_sparse_kernels(table);
    add_kv_kernels(table);
    simd::ProbeLoops<IntegerVector>::add_to(table);
    return table;
  }();
  return kernels;
}

}  // namespace strop::cpu::avx2

#include "cpu/avx512/table.h"
#include "cpu/avx512/vector.h"
#include "cpu/simd/float_product.h"
#include "cpu/simd/indexed_product.h"

namespace strop::cpu::avx512 {

void add_float_products(Kernels& table) {
  table.multiply[static_cast<int>(WeightFormat::kF32)] = simd::FloatProduct<Vector, float>::multiply;
  table.multiply[static_cast<int>(WeightFormat::kF16)] = simd::FloatProduct<Vector, F16>::multiply;
  table.multiply[static_cast<int>(WeightFormat::kBF16)] = simd::FloatProduct<Vector, BF16>::multiply;
  table.multiply_indexed = simd::IndexedKernel<Vector>::multiply;
}

}  // namespace strop::cpu::avx512

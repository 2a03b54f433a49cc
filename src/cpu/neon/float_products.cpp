#include <cstring>

#include "cpu/neon/table.h"
#include "cpu/neon/vector.h"
#include "cpu/simd/dot_products.h"
#include "cpu/simd/float_product.h"
#include "cpu/simd/indexed_product.h"

namespace strop::cpu::neon {

void add_float_products(Kernels& table) {
  const auto copy = [](const float* row, int depth, std::byte* out) { std::memcpy(out, row, depth * sizeof(float)); };
  table.inputs[static_cast<int>(InputType::kF32)] = {kBlockDepth * sizeof(float), copy};
  table.multiply[static_cast<int>(WeightFormat::kF32)] = simd::FloatProduct<Vector, float>::multiply;
  table.multiply[static_cast<int>(WeightFormat::kF16)] = simd::FloatProduct<Vector, F16>::multiply;
  table.multiply[static_cast<int>(WeightFormat::kBF16)] = simd::FloatProduct<Vector, BF16>::multiply;
  table.dot_products = simd::DotProducts<Vector>::multiply;
  table.multiply_indexed = simd::IndexedKernel<Vector>::multiply;
}

}  // namespace strop::cpu::neon

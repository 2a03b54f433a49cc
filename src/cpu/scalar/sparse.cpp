#include <algorithm>

#include "cpu/scalar/table.h"
#include "weights/matrix.h"

namespace strop::cpu::scalar {
namespace {

void multiply_indexed(const IndexedProduct& p) {
  const Multiply multiply = table().multiply[static_cast<int>(WeightFormat::kF32)];
  const std::size_t row_bytes = p.depth * info(p.input_format).element_bytes();
  for (const RowPair* pair = p.pairs; pair != p.pairs + p.count; ++pair) {
    widen(p.input_format, p.input + pair->input * row_bytes, p.depth, p.scratch);
    float* output = p.output + std::size_t{pair->output} * p.columns;
    if (p.start != nullptr) std::copy_n(p.start, p.columns, output);
    multiply({reinterpret_cast<const std::byte*>(p.scratch), 0, p.weights, output, 0, 1, p.columns, p.depth, true}, {},
             nullptr);
  }
}

void narrow_bf16(const float* values, int count, BF16* output) {
  std::transform(values, values + count, output, to_bf16);
}

}  // namespace

void add_sparse_kernels(Kernels& table) {
  table.multiply_indexed = multiply_indexed;
  table.narrow_bf16 = narrow_bf16;
}

}  // namespace strop::cpu::scalar

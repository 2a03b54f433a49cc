#include "cpu/avx2/integer_formats.h"
#include "cpu/avx2/table.h"

namespace strop::cpu::avx2 {
namespace {

template <class Format>
constexpr Multiply kMultiply = simd::IntegerProduct<IntegerVector, Format>::multiply;

}  // namespace

void add_integer_products(Kernels& table) {
  table.inputs[static_cast<int>(InputType::kI16)] = {sizeof(Int16Input), encode_int16};
  table.inputs[static_cast<int>(InputType::kI8)] = {sizeof(Int8Input), encode_int8};
  table.multiply[static_cast<int>(WeightFormat::kQ8)] = kMultiply<Q8>;
  table.multiply[static_cast<int>(WeightFormat::kQ6)] = kMultiply<Q6>;
  table.multiply[static_cast<int>(WeightFormat::kQ5)] = kMultiply<SummedInInt16<Q5Block>>;
  table.multiply[static_cast<int>(WeightFormat::kQ4)] = kMultiply<SummedInInt16<Q4Block>>;
  table.multiply[static_cast<int>(WeightFormat::kQ3)] = kMultiply<SummedInInt16<Q3Block>>;
  table.multiply[static_cast<int>(WeightFormat::kTernary)] = kMultiply<SummedInInt16<TernaryBlock>>;
}

}  // namespace strop::cpu::avx2

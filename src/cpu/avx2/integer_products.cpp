#include "cpu/avx2/integer_formats.h"
#include "cpu/avx2/table.h"
#include "weights/integer_blocks.h"

namespace strop::cpu::avx2 {
namespace {

template <class Block>
using FormatOf = std::conditional_t<std::is_same_v<Block, Q8Block>, Q8,
                                    std::conditional_t<std::is_same_v<Block, Q6Block>, Q6, SummedInInt16<Block>>>;

}  // namespace

void add_integer_products(Kernels& table) {
  table.inputs[static_cast<int>(InputType::kI16)] = {sizeof(Int16Input), encode_int16};
  table.inputs[static_cast<int>(InputType::kI8)] = {sizeof(Int8Input), encode_int8};
  for_each_integer_block([&]<WeightFormat Format, class Block>() {
    table.multiply[static_cast<int>(Format)] = simd::IntegerProduct<IntegerVector, FormatOf<Block>>::multiply;
  });
}

}  // namespace strop::cpu::avx2

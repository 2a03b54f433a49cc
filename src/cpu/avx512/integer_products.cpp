#include "cpu/avx512/integer_vector.h"
#include "cpu/avx512/table.h"
#include "cpu/simd/byte_dot_formats.h"

namespace strop::cpu::avx512 {

void add_integer_products(Kernels& table) { simd::ByteDotFormats<IntegerVector>::add_to(table); }

}  // namespace strop::cpu::avx512

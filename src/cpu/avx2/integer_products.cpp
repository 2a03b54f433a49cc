#include "cpu/avx2/integer_vector.h"
#include "cpu/avx2/table.h"
#include "cpu/simd/integer_product.h"

namespace strop::cpu::avx2 {

void add_integer_products(Kernels& table) { simd::IntegerProducts<IntegerVector>::add_to(table); }

}  // namespace strop::cpu::avx2

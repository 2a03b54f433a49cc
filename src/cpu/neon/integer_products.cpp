#include "cpu/neon/integer_vector.h"
#include "cpu/neon/table.h"
#include "cpu/simd/integer_product.h"

namespace strop::cpu::neon {

void add_integer_products(Kernels& table) { simd::IntegerProducts<IntegerVector>::add_to(table); }

}  // namespace strop::cpu::neon

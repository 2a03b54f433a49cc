#include "cpu/neon/integer_vector.h"
#include "cpu/neon/table.h"
#include "cpu/simd/byte_dot_formats.h"

namespace strop::cpu::neon {

void add_integer_products(Kernels& table) { simd::ByteDotFormats<IntegerVector>::add_to(table); }

}  // namespace strop::cpu::neon

#pragma once

#include "cpu/kernels.h"

/// AVX-512 F, BW, DQ, VL and VNNI, over the avx2 table. Call nothing here before checking that the CPU has them.
namespace strop::cpu::avx512 {

const Kernels& table();

void add_float_products(Kernels& table);
void add_integer_products(Kernels& table);

}  // namespace strop::cpu::avx512

#pragma once

#include "cpu/kernels.h"

/// AVX2 with FMA and F16C. Call nothing here before checking that the CPU has them.
namespace strop::cpu::avx2 {

const Kernels& table();

void add_float_products(Kernels& table);
void add_integer_products(Kernels& table);
void add_sparse_kernels(Kernels& table);
void add_kv_kernels(Kernels& table);

}  // namespace strop::cpu::avx2

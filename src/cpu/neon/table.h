#pragma once

#include "cpu/kernels.h"

/// NEON with the dot product extension. Call nothing here before checking that the CPU has it.
namespace strop::cpu::neon {

const Kernels& table();

void add_float_products(Kernels& table);
void add_integer_products(Kernels& table);
void add_kv_kernels(Kernels& table);

}  // namespace strop::cpu::neon

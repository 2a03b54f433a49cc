#pragma once

#include "cpu/kernels.h"

/// Plain C++ for any CPU, and the reference for the other tables.
namespace strop::cpu::scalar {

const Kernels& table();

/// Fills `inputs` and `multiply`.
void add_products(Kernels& table);
void add_sparse_kernels(Kernels& table);
void add_kv_kernels(Kernels& table);

}  // namespace strop::cpu::scalar

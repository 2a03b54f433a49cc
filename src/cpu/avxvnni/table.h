#pragma once

#include "cpu/kernels.h"

/// The avx2 table with AVX-VNNI's integer products. Call nothing here before checking that the CPU has both.
namespace strop::cpu::avxvnni {

const Kernels& table();

}  // namespace strop::cpu::avxvnni

#pragma once

#include "cpu/tune_workload.h"

namespace strop::tune {

/// A GEMM whose operands stay on the GPU. Its vendor is cuBLASLt.
std::unique_ptr<Workload> make_cuda_workload(const cpu::Matmul& matmul);

}  // namespace strop::tune

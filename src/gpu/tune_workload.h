#pragma once

#include "cpu/tune_workload.h"
#include "gpu/arguments/gemm.h"
#include "gpu/runtime.h"

namespace strop::gpu {

/// Queues a product by a vendor's library. It may be captured.
using VendorGemm = std::function<void(Stream& stream, const Gemm& gemm)>;

/// A GEMM whose operands stay on the GPU.
std::unique_ptr<tune::Workload> make_gemm_workload(Driver& driver, const cpu::Matmul& matmul, VendorGemm vendor = {});

}  // namespace strop::gpu

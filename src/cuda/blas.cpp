#include "cuda/blas.h"

namespace strop::cuda {

// What NVIDIA recommends for Hopper, and more than earlier GPUs ask for.
constexpr std::size_t kBlasWorkspaceBytes = 32 << 20;

Blas::Blas(Driver& driver)
    : workspace_(driver, kBlasWorkspaceBytes, "cuBLASLt's workspace"),
      handle_(make_blas(workspace_.data(), workspace_.size())) {}

// A row-major matrix is its transpose in column-major order, so this asks for c' = b' x a'.
void Blas::multiply(Stream& stream, const Gemm& gemm) {
  sgemm(stream.handle(), handle_.get(),
        {.m = static_cast<std::size_t>(gemm.columns),
         .n = static_cast<std::size_t>(gemm.rows),
         .k = static_cast<std::size_t>(gemm.depth),
         .a = gemm.b,
         .lda = gemm.b_stride,
         .b = gemm.a,
         .ldb = gemm.a_stride,
         .c = gemm.c,
         .ldc = gemm.c_stride});
}

}  // namespace strop::cuda

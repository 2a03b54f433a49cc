#pragma once

#include "cuda/driver.h"
#include "gpu/arguments/gemm.h"

namespace strop::cuda {

/// cuBLASLt with TF32 off, which is loaded on first use. It has one workspace, so it serves one stream.
class Blas {
 public:
  explicit Blas(Driver& driver);
  /// May be captured. No size is 0.
  void multiply(Stream& stream, const Gemm& gemm);

 private:
  DeviceMemory workspace_;
  Handle handle_;
};

// The library's calls. Whatever implements open_driver implements these too.

/// The arguments of BLAS's sgemm: c[m, n] = a[m, k] x b[k, n], all column-major.
struct Sgemm {
  std::size_t m, n, k;
  const float* a;
  std::size_t lda;
  const float* b;
  std::size_t ldb;
  float* c;
  std::size_t ldc;
};
/// Loads the library. The Error's message is the reason why it cannot be.
std::string blas_version();
Handle make_blas(void* workspace, std::size_t workspace_bytes);
void sgemm(void* stream, void* blas, const Sgemm& call);

}  // namespace strop::cuda

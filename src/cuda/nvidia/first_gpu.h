#pragma once

#include <cuda_runtime_api.h>

namespace strop::cuda {

/// The current GPU is a setting of each thread, which other libraries change too. This makes it the first one for as
/// long as it lives. If that fails, so does the next call, which reports it.
class OnFirstGpu {
 public:
  OnFirstGpu() {
    if (cudaGetDevice(&previous_) == cudaSuccess && previous_ != 0) cudaSetDevice(0);
  }
  ~OnFirstGpu() {
    if (previous_ != 0) cudaSetDevice(previous_);
  }
  OnFirstGpu(const OnFirstGpu&) = delete;
  OnFirstGpu& operator=(const OnFirstGpu&) = delete;

 private:
  int previous_ = 0;
};

}  // namespace strop::cuda

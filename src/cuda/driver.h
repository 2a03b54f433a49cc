#pragma once

#include "gpu/runtime.h"

namespace strop::cuda {

using namespace gpu;
// The public API has one too.
using gpu::Stream;

struct Dims {
  unsigned x = 1, y = 1, z = 1;
};

struct LaunchShape {
  Dims grid;                     ///< if it is empty, nothing runs; y and z go up to 65,535
  Dims block;                    ///< at most 1,024 threads
  std::size_t shared_bytes = 0;  ///< for dynamic_shared(); up to CudaDriver::shared_bytes
  bool starts_early = false;     ///< see launch_early
};

/// A kernel and its one argument. `launch` in kernel.cuh fills it in.
struct KernelCall {
  const char* name;
  const void* kernel;
  const void* argument;
  std::size_t argument_bytes;
  void (*call_on_host)(const void* kernel, const void* argument);  ///< null under nvcc
};

/// The first visible GPU.
class CudaDriver : public Driver {
 public:
  /// The most that one block may use.
  virtual std::size_t shared_bytes() const = 0;
  virtual void launch(void* stream, const KernelCall& call, const LaunchShape& shape) = 0;
};

/// As Api::open. nvidia/ implements it, absent/ serves a build without nvcc, and the tests link a stand-in.
std::unique_ptr<Driver> open_driver();

/// Only a build with the kernels defines it.
const Kernels& kernel_table();
/// Of the GEMM's sources and of nvcc. The build generates this function.
const char* kernel_hash();

inline std::size_t shared_bytes_of(const Driver& driver) {
  return static_cast<const CudaDriver&>(driver).shared_bytes();
}

/// Throws Error if the shape is beyond the GPU's limits.
void queue_kernel(Stream& stream, const KernelCall& call, const LaunchShape& shape);

}  // namespace strop::cuda

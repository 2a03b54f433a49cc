#pragma once

#include "cuda/runtime.h"

/// What runtime.cpp asks of CUDA, call for call. nvidia/ implements it, absent/ serves a build without nvcc, and the
/// tests link a stand-in. Functions throw Error, except those that free something.
namespace strop::cuda::driver {

/// The Error's message is the reason why there is no usable GPU.
DeviceInfo open_device();

/// Null if the memory has run out.
void* allocate(Place place, std::size_t bytes);
void release(Place place, void* data);
std::size_t free_device_bytes();

Handle make_stream();
void synchronize_stream(void* stream);

enum class Direction { kToDevice, kToHost, kWithinDevice, kAny };
struct Copy {
  Direction direction;
  void* to;
  const void* from;
  std::size_t bytes;
  std::size_t rows = 1;
  std::size_t to_stride = bytes;
  std::size_t from_stride = bytes;
};
void copy(void* stream, const Copy& copy);
void fill(void* stream, void* device, unsigned char byte, std::size_t bytes);
void launch(void* stream, const KernelCall& call, const LaunchShape& shape);

Handle make_event();
void record_event(void* stream, void* event);
void wait_for_event(void* stream, void* event);
void synchronize_event(void* event);
/// Both have happened.
double seconds_between(void* start, void* end);

void begin_capture(void* stream);
/// Ends the capture even if it throws.
Handle end_capture(void* stream);
void replay(void* stream, void* graph);

/// The arguments of BLAS's sgemm, with alpha 1: c[m, n] = op(a)[m, k] x b[k, n] + beta c, all column-major.
struct Sgemm {
  bool transpose_a;
  std::size_t m, n, k;
  const float* a;
  std::size_t lda;
  const float* b;
  std::size_t ldb;
  float beta;
  float* c;
  std::size_t ldc;
};
/// Loads the library. The Error's message is the reason why it cannot be.
std::string blas_version();
Handle make_blas(void* workspace, std::size_t workspace_bytes);
void sgemm(void* stream, void* blas, const Sgemm& call);

}  // namespace strop::cuda::driver

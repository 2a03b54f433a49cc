#pragma once

#include "base/thread_pool.h"
#include "cpu/schedule.h"

namespace strop::cpu {

/// c[rows, columns] = a[rows, depth] x b[depth, columns], all row-major. Strides are in floats; sizes may be 0.
struct Gemm {
  const float* a;
  std::size_t a_stride;
  const float* b;
  std::size_t b_stride;
  float* c;
  std::size_t c_stride;
  int rows;
  int columns;
  int depth;
};

/// `c` overlaps neither input. Its bits depend on neither the schedule nor the pool.
void gemm(const Kernels& kernels, const Gemm& g, const Schedule& schedule, ThreadPool& pool);

}  // namespace strop::cpu

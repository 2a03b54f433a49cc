#pragma once

#include "cpu/kernels.h"
#include "weights/matrix.h"

namespace strop::cpu {

/// How a matmul is cut up. No choice here changes a bit of the result.
struct Schedule {
  Tile tile;
  int block_rows;     ///< a task is block_rows x block_columns outputs
  int block_columns;  ///< a multiple of 16
  int block_depth;    ///< a multiple of 32
  bool unpack;        ///< copy each block of weights to the kernel's own layout first
};

/// For `rows` inputs against packed weights that come from main memory.
Schedule default_schedule(const MatrixLayout& weights, int rows, int threads);

/// What multiply_block needs.
std::size_t scratch_bytes(const Schedule& schedule);

/// Runs one task's product, a block of the depth at a time.
void multiply_block(const Kernels& kernels, WeightFormat format, Product product, const Schedule& schedule,
                    std::byte* scratch);

}  // namespace strop::cpu

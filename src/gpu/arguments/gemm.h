#pragma once

#include <cstddef>

namespace strop::gpu {

/// c[rows, columns] = a[rows, depth] x b[depth, columns], all row-major on the device. Strides are in floats; sizes
/// may be 0.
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

struct GemmTiling {
  int tile_rows, tile_columns;    ///< the outputs of a thread
  int block_rows, block_columns;  ///< and of a block
  int block_depth;
};

}  // namespace strop::gpu

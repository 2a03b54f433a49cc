#pragma once

#include "cuda/runtime.h"

namespace strop::cuda {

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

/// Each is a kernel of its own. The largest blocks come first.
constexpr GemmTiling kGemmTilings[] = {
    {8, 8, 128, 128, 8}, {8, 8, 128, 64, 16}, {8, 4, 128, 64, 16}, {8, 4, 64, 64, 16}, {4, 4, 64, 64, 16},
    {4, 4, 32, 64, 32},  {2, 4, 32, 32, 32},  {4, 4, 32, 32, 16},  {1, 4, 16, 32, 32},
};

/// `tiling` is an index into kGemmTilings. With `rows_first`, consecutive blocks go down c instead of across.
/// Neither changes a bit of c.
STROP_LAUNCHER void launch_gemm(Stream& stream, const Gemm& gemm, std::size_t tiling, bool rows_first);

}  // namespace strop::cuda

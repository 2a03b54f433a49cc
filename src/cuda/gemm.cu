#include "cuda/gemm_tilings.h"
#include "cuda/tile.cuh"

namespace strop::cuda {
namespace {

struct GemmArguments {
  Gemm gemm;
  unsigned row_blocks, column_blocks;
  bool rows_first;
  bool a_aligned, b_aligned, c_aligned;
};

template <int kRows, int kColumns, int kDepth, int kOwnRows, int kOwnColumns>
__global__ void __launch_bounds__(kRows / kOwnRows * (kColumns / kOwnColumns)) gemm_kernel(GemmArguments arguments) {
  const Gemm g = arguments.gemm;
  const unsigned block = blockIdx.x;
  const int top = kRows * (arguments.rows_first ? block % arguments.row_blocks : block / arguments.column_blocks);
  const int first = kColumns * (arguments.rows_first ? block / arguments.row_blocks : block % arguments.column_blocks);

  BlockTile<kRows, kColumns, kDepth, kOwnRows, kOwnColumns> tile;
  tile.accumulate(
      (g.depth + kDepth - 1) / kDepth,
      [&](int step, int row, int k) {
        k += step * kDepth;
        return load_quad(g.a, (top + row) * g.a_stride + k, top + row < g.rows ? g.depth - k : 0, arguments.a_aligned);
      },
      [&](int step, int k, int column) {
        k += step * kDepth;
        column += first;
        return load_quad(g.b, k * g.b_stride + column, k < g.depth ? g.columns - column : 0, arguments.b_aligned);
      });
  tile.drain([&](int row, int column, float4 sums) {
    row += top;
    column += first;
    store_quad(g.c, row * g.c_stride + column, row < g.rows ? g.columns - column : 0, arguments.c_aligned, sums);
  });
}

template <std::size_t kIndex = 0>
auto gemm_kernel_for(std::size_t tiling) {
  if constexpr (kIndex + 1 < std::extent_v<decltype(kGemmTilings)>) {
    if (tiling != kIndex) return gemm_kernel_for<kIndex + 1>(tiling);
  }
  constexpr GemmTiling kOwn = kGemmTilings[kIndex];
  return &gemm_kernel<kOwn.block_rows, kOwn.block_columns, kOwn.block_depth, kOwn.tile_rows, kOwn.tile_columns>;
}

}  // namespace

void launch_gemm(Stream& stream, const Gemm& gemm, std::size_t tiling, bool rows_first) {
  const GemmTiling& sizes = kGemmTilings[tiling];
  const unsigned row_blocks = blocks_for(gemm.rows, sizes.block_rows);
  const unsigned column_blocks = blocks_for(gemm.columns, sizes.block_columns);
  const unsigned threads = sizes.block_rows / sizes.tile_rows * (sizes.block_columns / sizes.tile_columns);
  launch(stream, "gemm", gemm_kernel_for(tiling), {{row_blocks * column_blocks}, {threads}},
         {gemm, row_blocks, column_blocks, rows_first, quads_aligned(gemm.a, gemm.a_stride),
          quads_aligned(gemm.b, gemm.b_stride), quads_aligned(gemm.c, gemm.c_stride)});
}

}  // namespace strop::cuda

#include "base/arithmetic.h"
#include "vulkan/kernels.h"

// The kernels outside a model: the GEMM, sparse convolution and the probes.
namespace strop::vulkan {
namespace {

constexpr gpu::GemmTiling tiling(std::array<int, 2> of_thread, std::array<int, 3> of_block) {
  return {.tile_rows = of_thread[0],
          .tile_columns = of_thread[1],
          .block_rows = of_block[0],
          .block_columns = of_block[1],
          .block_depth = of_block[2]};
}

constexpr gpu::GemmTiling kTilings[] = {tiling({8, 8}, {128, 128, 16}), tiling({8, 4}, {128, 64, 16}),
                                        tiling({4, 8}, {64, 64, 32}),   tiling({4, 4}, {64, 64, 16}),
                                        tiling({4, 4}, {32, 64, 32}),   tiling({2, 4}, {32, 32, 32}),
                                        tiling({1, 4}, {16, 32, 32})};

struct GemmLaunch {
  gpu::Gemm gemm;
  gpu::Flag rows_first;
};

void launch_gemm(gpu::Stream& stream, const gpu::Gemm& gemm, std::size_t index, bool rows_first) {
  const gpu::GemmTiling& sizes = kTilings[index];
  const int down = ceil_div(gemm.rows, sizes.block_rows), across = ceil_div(gemm.columns, sizes.block_columns);
  const Kernel kernel{.shader = &shaders::gemm,
                      .constants = {sizes.tile_rows, sizes.tile_columns / 4, sizes.block_rows, sizes.block_columns / 4,
                                    sizes.block_depth},
                      .threads = sizes.block_rows / sizes.tile_rows * (sizes.block_columns / sizes.tile_columns)};
  launch(stream,
         {.kernel = kernel,
          .groups = {rows_first ? down : across, rows_first ? across : down, 1},
          .work = 1.0 * down * sizes.block_rows * across * sizes.block_columns * gemm.depth},
         GemmLaunch{gemm, rows_first});
}

void launch_sparse_product(gpu::Stream& stream, const gpu::SparseProduct& product) {
  constexpr int kQuadThreads = 8;
  constexpr int kUsualTaps = 27;
  const int own_quads = product.columns <= 4 * kQuadThreads ? 1 : 2;
  launch(stream,
         {.kernel = {&shaders::sparse_product, {own_quads}},
          .groups = {ceil_div(product.columns, 4 * kQuadThreads * own_quads), product.blocks, 1},
          .work = 1.0 * product.blocks * gpu::kSparseBlockRows * kUsualTaps * product.columns * product.depth},
         product);
}

template <const Shader& kShader, class Probe>
void launch_probe(gpu::Stream& stream, const Probe& probe) {
  static_assert(gpu::kProbeThreads <= kMostThreads);
  launch(stream, {.kernel = {.shader = &kShader, .threads = gpu::kProbeThreads}, .groups = {probe.blocks, 1, 1}},
         probe);
}

}  // namespace

void add_gemm_kernels(gpu::Kernels& kernels) {
  kernels.gemm_tilings = kTilings;
  kernels.gemm = launch_gemm;
  kernels.gemm_hash = kernel_hash;
  kernels.sparse_product = launch_sparse_product;
  kernels.read_probe = launch_probe<shaders::read_probe>;
  kernels.fp32_probe = launch_probe<shaders::fp32_probe>;
}

}  // namespace strop::vulkan

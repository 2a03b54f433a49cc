#include "cuda/tile.cuh"

namespace strop::cuda {
namespace {

constexpr int kSparseDepth = 16;
constexpr unsigned kSparseThreads = 128;

template <int kColumns>
__global__ void __launch_bounds__(kSparseThreads) sparse_kernel(SparseProduct p) {
  const SparsePass* const passes = p.passes + p.first_pass[blockIdx.x];
  const int pass_count = static_cast<int>(p.first_pass[blockIdx.x + 1] - p.first_pass[blockIdx.x]);
  const int slices = (p.depth + kSparseDepth - 1) / kSparseDepth;
  const int first = kColumns * blockIdx.y;
  const std::size_t depth = p.depth, columns = p.columns;

  BlockTile<kSparseBlockRows, kColumns, kSparseDepth, kColumns / 8, 4> tile;
  static_assert(decltype(tile)::kThreads == kSparseThreads);
  tile.accumulate(
      pass_count * slices,
      [&](int step, int row, int k) {
        const int input = passes[step / slices].inputs[row];
        k += step % slices * kSparseDepth;
        return load_quad(p.input, input * depth + k, input < 0 ? 0 : p.depth - k, depth % 4 == 0);
      },
      [&](int step, int k, int column) {
        k += step % slices * kSparseDepth;
        column += first;
        return load_quad(p.weights, (passes[step / slices].tap * depth + k) * columns + column,
                         k < p.depth ? p.columns - column : 0, columns % 4 == 0);
      });
  tile.drain([&](int row, int column, float4 sums) {
    const int output = p.outputs[std::size_t{blockIdx.x} * kSparseBlockRows + row];
    column += first;
    const int count = output < 0 ? 0 : p.columns - column;
    const float4 bias = load_quad(p.bias, column, count, true);
    store_quad(p.output, output * columns + column, count, columns % 4 == 0,
               make_float4(sums.x + bias.x, sums.y + bias.y, sums.z + bias.z, sums.w + bias.w));
  });
}

}  // namespace

void launch_sparse_product(Stream& stream, const SparseProduct& product) {
  const bool narrow = product.columns <= 32;
  launch(stream, "sparse convolution", narrow ? &sparse_kernel<32> : &sparse_kernel<64>,
         {{product.blocks, blocks_for(product.columns, narrow ? 32 : 64)}, {kSparseThreads}}, product);
}

}  // namespace strop::cuda

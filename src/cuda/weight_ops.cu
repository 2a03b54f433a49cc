#include <bit>
#include <cfloat>

#include "cuda/large_products.h"
#include "cuda/weight_readers.cuh"

namespace strop::cuda {
namespace {

constexpr int kBlockWarps = 8;

/// Raises `largest` to the bits of the largest finite magnitude. Floats need not have been reordered.
struct MeasureArguments {
  PackedMatrix matrix;
  unsigned* largest;
};

/// Puts blocks of a float format into the order in which a warp reads them.
struct ReorderArguments {
  std::byte* data;
  std::size_t blocks;
  WeightFormat format;
  float scale;
};

// A warp for each panel.
__global__ void measure_kernel(STROP_IN_PLACE MeasureArguments a) {
  float largest = 0;
  const auto measure = [&](const auto& reader) {
    for (int block = 0; block < blocks_of(a.matrix); ++block) {
      const LaneWeights weights = reader.weights(reader.read(panel_at(a.matrix, blockIdx.x), block, lane_index()));
      STROP_UNROLL
      for (int i = 0; i < 16; ++i) {
        const float magnitude = fabsf(weights.columns[i / 8][i % 8]);
        if (magnitude <= FLT_MAX) largest = fmaxf(largest, magnitude);
      }
    }
  };
  a.matrix.format == WeightFormat::kBF16 ? measure(FloatReader<BF16>{1}) : with_reader_of(a.matrix, measure);
  largest = warp_max(largest);
  if (lane_index() == 0) atomicMax(a.largest, __float_as_uint(largest));
}

template <class T>
__device__ __forceinline__ void reorder_block(const ReorderArguments& a, std::size_t index) {
  std::byte* block = a.data + index * sizeof(DenseBlock<T>);
  constexpr int kRunValues = 16 / sizeof(T);
  T values[16];
  STROP_UNROLL
  for (int i = 0; i < 16; ++i) {
    const int input = lane_index() % 4 * 4 + LaneInputs::distance(HalfReader::input_of(i));
    const int column = lane_index() / 4 * 2 + HalfReader::column_of(i);
    values[i] = load<T>(block + (input * kPanelWidth + column) * sizeof(T));
    if (a.format == WeightFormat::kBF16)
      values[i] = to_f16_bits(from_bf16(static_cast<std::uint16_t>(values[i])) * a.scale);
  }
  __syncwarp();
  STROP_UNROLL
  for (int i = 0; i < 16; ++i)
    store(block + (i / kRunValues * kWarp + lane_index()) * 16 + i % kRunValues * sizeof(T), values[i]);
}

// A warp for each block.
__global__ void reorder_kernel(ReorderArguments a) {
  const std::size_t index = std::size_t{blockIdx.x} * warp_count() + warp_index();
  if (index >= a.blocks) return;
  a.format == WeightFormat::kF32 ? reorder_block<unsigned>(a, index) : reorder_block<std::uint16_t>(a, index);
}

// A warp for each row and span. Each four lanes read one block, as the four that have the wanted column would.
__global__ void embed_kernel(STROP_IN_PLACE EmbedArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const RowState& state = a.rows.states[row];
  const int column = (a.by_position ? state.position + a.offset : state.token) - a.first_column;
  if (column < 0 || column >= a.table.columns) return;
  const int start = static_cast<int>(blockIdx.y) * kWarpInputs;
  const int first = start + first_input_of_lane();
  LaneInputs x;
  with_reader_of(a.table, [&](const auto& reader) {
    const int block = min(first / kBlockDepth, blocks_of(a.table) - 1);
    const int lane = column % kPanelWidth / 2 * 4 + lane_index() % 4;
    const LaneWeights weights = reader.weights(reader.read(panel_at(a.table, column / kPanelWidth), block, lane));
    STROP_UNROLL
    for (int i = 0; i < 8; ++i) x[i] = column % 2 == 0 ? weights.columns[0][i] : weights.columns[1][i];
  });
  if (a.table.integers.rotated) rotate_span(x, start, a.table.depth, true);
  STROP_UNROLL
  for (int i = 0; i < 8; ++i) {
    const int k = first + LaneInputs::distance(i);
    if (k < a.table.depth) row_of(a.output, row)[k] = x[i];
  }
}

// A block for each panel and 1,024 inputs.
constexpr int kExpandedBlocks = 4 * kBlockWarps;

__global__ void expand_kernel(STROP_IN_PLACE ExpandArguments a) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int blocks = blocks_of(a.matrix);
  const int first = static_cast<int>(blockIdx.y) * kExpandedBlocks;
  with_reader_of(a.matrix, [&](const auto& reader) {
    STROP_UNROLL_BY(1)
    for (int block = first + warp_index(); block < min(blocks, first + kExpandedBlocks); block += warp_count()) {
      const SplitOperands split(reader.weights(reader.read(panel_at(a.matrix, blockIdx.x), block, lane_index())),
                                a.matrix.scale);
      std::byte* output = a.output + (std::size_t{blockIdx.x} * blocks + block) * ExpandArguments::kBlockBytes;
      STROP_UNROLL
      for (int i = 0; i < 4; ++i) store(output + (i * kWarp + lane_index()) * 16, split.parts[i / 2].halves[i % 2]);
    }
  });
}

}  // namespace

void adopt_matrix(Stream& stream, PackedMatrix& matrix, int experts) {
  const auto panels = static_cast<unsigned>(experts * panels_of(matrix));
  if (matrix.format != WeightFormat::kF16) {
    const DeviceMemory largest(stream.driver(), sizeof(unsigned), "the weights");
    stream.fill(largest.data(), 0, largest.size());
    launch(stream, "measure", measure_kernel, {{panels}, {kWarp}}, {matrix, largest.as<unsigned>()});
    unsigned bits = 0;
    stream.download(&bits, largest.data(), sizeof bits);
    stream.synchronize();
    matrix.scale = std::bit_cast<float>(f16_scale_bits(bits));
  }
  if (matrix.integers.bits != 0) return;
  const std::size_t blocks = std::size_t{panels} * blocks_for(matrix.depth, kBlockDepth);
  launch(stream, "reorder", reorder_kernel, {{blocks_for(blocks, kBlockWarps)}, {kBlockWarps * kWarp}},
         {const_cast<std::byte*>(matrix.data), blocks, matrix.format, matrix.scale});
  if (matrix.format == WeightFormat::kBF16) matrix.format = WeightFormat::kF16;
}

void launch_embed(Stream& stream, const EmbedArguments& a) {
  const Dims grid{static_cast<unsigned>(a.rows.most), blocks_for(a.table.depth, kWarpInputs)};
  launch_early(stream, "embed", embed_kernel, {grid, {kWarp}}, a);
}

void launch_expand(Stream& stream, const ExpandArguments& a) {
  const Dims grid{static_cast<unsigned>(panels_of(a.matrix)), blocks_for(blocks_of(a.matrix), kExpandedBlocks)};
  launch_early(stream, "expand", expand_kernel, {grid, {threads_for(a.matrix.depth, kBlockWarps * kWarp)}}, a);
}

}  // namespace strop::cuda

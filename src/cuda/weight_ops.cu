#include "cuda/weight_ops.h"

#include <cfloat>

#include "cuda/weight_readers.cuh"

namespace strop::cuda {
namespace {

constexpr int kBlockWarps = 8;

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
  const int column = a.by_position ? a.rows.states[row].position + a.offset : a.rows.states[row].token;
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

void launch_measure(Stream& stream, const MeasureArguments& a) {
  launch(stream, "measure", measure_kernel, {{static_cast<unsigned>(a.experts * panels_of(a.matrix))}, {kWarp}}, a);
}

void launch_reorder(Stream& stream, const ReorderArguments& a) {
  launch(stream, "reorder", reorder_kernel, {{blocks_for(a.blocks, kBlockWarps)}, {kBlockWarps * kWarp}}, a);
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

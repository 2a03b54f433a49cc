#include <algorithm>

#include "cuda/staging.cuh"
#include "cuda/weight_readers.cuh"

namespace strop::cuda {
namespace {

struct SplitPlan {
  SplitArguments arguments;
  int chunk;
};

// A block for each row and chunk.
__global__ void split_kernel(STROP_IN_PLACE SplitPlan plan) {
  const SplitArguments& a = plan.arguments;
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const int first = static_cast<int>(blockIdx.y) * plan.chunk;
  const Staging staging(a.input, 1, plan.chunk);
  // The chunks of a row share its scale.
  float largest = 0;
  for (int k = thread_index(); gridDim.y > 1 && k < a.input.depth; k += thread_count())
    largest = fmaxf(largest, fabsf(row_of(a.input.values, row)[k]));
  const auto source = [&](int /*index*/) { return row; };
  staging.stage(1, source, first, largest);
  if (blockIdx.y == 0 && thread_index() == 0) a.output.scales[row] = staging.scale_of(0);
  std::byte* output = a.output.data + (static_cast<std::size_t>(row) * a.output.depth + first) * sizeof(float);
  // Staging has each lane's four words together, and a tile has each word of four lanes together.
  for (int piece = thread_index(); 4 * piece < min(plan.chunk, a.output.depth - first); piece += thread_count()) {
    const auto word = [&](int t) { return load<unsigned>(staging.row(0) + piece / 4 * 16 + 4 * t + piece % 4); };
    store(output + piece * sizeof(uint4), make_uint4(word(0), word(1), word(2), word(3)));
  }
}

constexpr int kManyTileRows = TiledProduct::kTileRows;
constexpr int kManyTileColumns = TiledProduct::kTileColumns;
constexpr int kWarpColumns = 2 * kPanelWidth;
constexpr int kManyThreads = kManyTileColumns / kWarpColumns * kWarp;
// A stage holds the inputs that meet two blocks of weights.
constexpr int kInputStages = 3;
constexpr int kInputStageBytes = 2 * SharedTile::kBytes;
static_assert(kManyTileRows == SharedTile::kColumns);

// A warp has two panels side by side, or one of the main matrix and one of the gate's factor.
__host__ __device__ int panels_in_tile(const FusedProjection& projection) {
  return kManyTileColumns / (projection.factor.data != nullptr ? kWarpColumns : kPanelWidth);
}

__host__ __device__ int tiles_of(const FusedProjection& projection) {
  return (panels_of(projection.main) - 1) / panels_in_tile(projection) + 1;
}

struct WarpPanels {
  const FusedProjection* projection;
  bool gated;
  int first;
};

__device__ __forceinline__ WarpPanels find_warp_panels(const Projections& projections, int tile) {
  int which = 0;
  for (; tile >= tiles_of(projections.items[which]); ++which) tile -= tiles_of(projections.items[which]);
  const FusedProjection& projection = projections.items[which];
  const bool gated = projection.factor.data != nullptr;
  return {&projection, gated, tile * panels_in_tile(projection) + warp_index() * (gated ? 1 : 2)};
}

// `sum(r, c)` is the product for the row `first_row + r`, in the warp's column c.
template <class SumAt>
__device__ __forceinline__ void finish_rows(const WarpPanels& panels, const float* scales, int first_row, int rows,
                                            const SumAt& sum) {
  constexpr int kInFlight = 8;
  const Epilogue& epilogue = panels.projection->epilogue;
  const int own = panels.gated ? lane_index() % kPanelWidth : lane_index();
  const int column = panels.first * kPanelWidth + own;
  const int step = panels.gated ? 2 : 1;
  if (column >= panels.projection->main.columns) return;
  const float unscale[2] = {1 / panels.projection->main.scale, 1 / panels.projection->factor.scale};
  STROP_UNROLL_BY(1)
  for (int start = panels.gated ? lane_index() / kPanelWidth : 0; start < rows; start += kInFlight * step) {
    Terms terms[kInFlight];
    float inputs[kInFlight], factors[kInFlight];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int r = min(start + i * step, rows - 1);
      terms[i] = terms_of(epilogue, first_row + r, column);
      const float scale = scales[first_row + r];
      inputs[i] = sum(r, own) * unscale[0] * scale + terms[i].bias;
      factors[i] = panels.gated ? sum(r, own + kPanelWidth) * unscale[1] * scale + terms[i].factor_bias : 1;
    }
    activate_each(epilogue.activation, inputs);
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int r = start + i * step;
      if (r < rows) row_of(epilogue.output, first_row + r)[column] = inputs[i] * factors[i] + terms[i].addend;
    }
  }
}

struct ManyRowsPlan {
  TiledProduct arguments;
  int splits;        ///< of the depth
  int split_stages;  ///< an even number
};

// For the warp's columns of a row.
__device__ __forceinline__ float* partial_at(const ManyRowsPlan& plan, int split, int row) {
  const std::size_t tile = (row / kManyTileRows * gridDim.y + blockIdx.y) * plan.splits + split;
  return plan.arguments.partials + (tile * kManyTileRows + row % kManyTileRows) * kManyTileColumns +
         warp_index() * kWarpColumns;
}

// Writes the sums for half of the tile's rows as floats [row][the warp's column].
template <int Half>
__device__ __forceinline__ void store_sums(const SharedTile::Sums (&sums)[2], float* to, int stride) {
  constexpr int kCount = kManyTileRows / 2 / 8;
  to += lane_index() % 4 * 2 * stride + lane_index() / 4 * 2;
  STROP_UNROLL
  for (int i = 0; i < kCount; ++i) {
    STROP_UNROLL
    for (int p = 0; p < 2; ++p) {
      const float(&four)[4] = sums[p][Half * kCount + i];
      store(to + 8 * i * stride + p * kPanelWidth, make_float2(four[0], four[2]));
      store(to + (8 * i + 1) * stride + p * kPanelWidth, make_float2(four[1], four[3]));
    }
  }
}

// The weights are the a operand. Only one warp needs each, so they go straight to its registers, two blocks ahead.
// The inputs are the b operand, and pass through shared memory. Expanded weights come as a block of first parts and a
// block of second parts; those need not meet the second parts of the inputs.
template <bool Expanded>
__global__ void __launch_bounds__(kManyThreads, 1) many_rows_kernel(STROP_IN_PLACE ManyRowsPlan plan) {
  const TiledProduct& a = plan.arguments;
  constexpr int kStageTiles = Expanded ? 1 : 2;
  constexpr int kBlockBytes = HalfReader::kBlockBytes;
  constexpr int kPrefetchedBlocks = 8;
  const int first_row = static_cast<int>(blockIdx.x) * kManyTileRows;
  const int rows = min(kManyTileRows, count_rows(a.rows) - first_row);
  const WarpPanels panels = find_warp_panels(a.projections, blockIdx.y);
  const FusedProjection& projection = *panels.projection;
  const int first_stage = static_cast<int>(blockIdx.z) * plan.split_stages;
  const int end_stage = min(first_stage + plan.split_stages, a.input.depth / kBlockDepth / kStageTiles);
  const int blocks = min(projection.main.panel_bytes / kBlockBytes, 2 * end_stage);
  const int last_panel = panels_of(projection.main) - 1;
  const int second_panel = panels.first + !panels.gated;
  const std::byte* const sources[2] = {
      panel_at(projection.main, min(panels.first, last_panel)),
      panel_at(panels.gated ? projection.factor : projection.main, min(second_panel, last_panel))};
  const int used_rows[2] = {panels.first <= last_panel ? rows : 0, second_panel <= last_panel ? rows : 0};
  const auto prefetch = [&](int block, int count) {
    if (lane_index() < 2 && block < blocks && blockIdx.x == 0)
      prefetch_to_l2((lane_index() == 0 ? sources[0] : sources[1]) + block * kBlockBytes,
                     min(count, blocks - block) * kBlockBytes);
  };
  let_next_kernel_start();
  if (rows > 0) prefetch(2 * first_stage, kPrefetchedBlocks);
  wait_for_earlier_kernels();
  if (rows <= 0) return;

  std::byte* shared = aligned_dynamic_shared(SharedTile::kAlignment);
  const auto stage_at = [&](int stage) { return shared + stage % kInputStages * kInputStageBytes; };
  const std::size_t row_bytes = a.input.depth * sizeof(float);
  const int own_row = thread_index() / 8;
  const std::byte* own_input = a.input.data + (first_row + own_row) * row_bytes + thread_index() % 8 * 16;
  const int own_offset = SharedTile::offset(own_row, thread_index() % 8);
  const auto fetch_inputs = [&](int stage) {
    STROP_UNROLL
    for (int r = 0; r < kManyTileRows; r += kManyThreads / 8) {
      STROP_UNROLL
      for (int tile = 0; tile < kStageTiles; ++tile) {
        if (stage >= end_stage || own_row + r >= rows) continue;
        copy_to_shared(stage_at(stage) + tile * SharedTile::kBytes + own_offset + r * SharedTile::kColumnBytes,
                       own_input + r * row_bytes + (stage * kStageTiles + tile) * SharedTile::kColumnBytes);
      }
    }
    end_copies();
  };
  // A block past the end repeats the last, and meets zeros or nothing.
  const auto fetch_weights = [&](int block, uint4(&halves)[2][2]) {
    const int offset = min(block, blocks - 1) * kBlockBytes + lane_index() * 16;
    STROP_UNROLL
    for (int i = 0; i < 4; ++i)
      halves[i / 2][i % 2] =
          __ldcg(reinterpret_cast<const uint4*>(sources[i / 2] + offset + i % 2 * (kBlockBytes / 2)));
  };

  SharedTile::Sums sums[2] = {};
  uint4 weights[4][2][2];
  fetch_inputs(first_stage);
  fetch_inputs(first_stage + 1);
  fetch_weights(2 * first_stage, weights[0]);
  fetch_weights(2 * first_stage + 1, weights[1]);
  wait_for_copies<1>();
  publish_tiles();
  __syncthreads();
  STROP_UNROLL_BY(1)
  for (int pair = first_stage; pair < end_stage; pair += 2) {
    STROP_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int stage = pair + i / 2;
      const int block = 2 * pair + i;
      fetch_weights(block + 2, weights[(i + 2) % 4]);
      const std::byte* tile = stage_at(stage) + i % kStageTiles * SharedTile::kBytes;
      begin_tile_products();
      STROP_UNROLL
      for (int slice = 0; slice < (Expanded && i % 2 == 1 ? 2 : 4); ++slice) {
        STROP_UNROLL
        for (int p = 0; p < 2; ++p)
          add_tile_product(sums[p], weights[i][p][slice % 2], tile, slice, block < blocks ? used_rows[p] : 0);
      }
      end_tile_products();
      wait_for_tile_products<1>();
      if (i == 1) prefetch(2 * pair + kPrefetchedBlocks, 4);
      if (i % 2 == 1) continue;
      // After this barrier the next stage is there, and nothing reads the one before.
      wait_for_copies<0>();
      publish_tiles();
      __syncthreads();
      fetch_inputs(stage + 2);
    }
  }
  wait_for_tile_products<0>();

  constexpr int kHalf = kManyTileRows / 2;
  if (plan.splits > 1) {
    store_sums<0>(sums, partial_at(plan, blockIdx.z, first_row), kManyTileColumns);
    if (rows > kHalf) store_sums<1>(sums, partial_at(plan, blockIdx.z, first_row + kHalf), kManyTileColumns);
    return;
  }
  constexpr int kStride = kWarpColumns + 4;
  float* own = reinterpret_cast<float*>(shared) + warp_index() * kHalf * kStride;
  __syncthreads();
  STROP_UNROLL_BY(1)
  for (int start = 0; start < rows; start += kHalf) {
    start == 0 ? store_sums<0>(sums, own, kStride) : store_sums<1>(sums, own, kStride);
    __syncwarp();
    finish_rows(panels, a.input.scales, first_row + start, min(kHalf, rows - start),
                [&](int r, int c) { return own[r * kStride + c]; });
    __syncwarp();
  }
}

constexpr int kRowsToAddUp = 8;

__global__ void __launch_bounds__(kManyThreads) add_splits_kernel(STROP_IN_PLACE ManyRowsPlan plan) {
  const TiledProduct& a = plan.arguments;
  const int first_row = await_row(a.rows, blockIdx.x * kRowsToAddUp);
  if (first_row < 0) return;
  const int rows = min(kRowsToAddUp, count_rows(a.rows) - first_row);
  float sums[kRowsToAddUp] = {};
  STROP_UNROLL_BY(2)
  for (int split = 0; split < plan.splits; ++split) {
    STROP_UNROLL
    for (int r = 0; r < kRowsToAddUp; ++r)
      sums[r] += partial_at(plan, split, first_row)[min(r, rows - 1) * kManyTileColumns + lane_index()];
  }
  struct Totals {
    float values[kManyThreads / kWarp][kRowsToAddUp][kWarpColumns];
  };
  auto& own = block_shared<Totals>().values[warp_index()];
  STROP_UNROLL
  for (int r = 0; r < kRowsToAddUp; ++r) own[r][lane_index()] = sums[r];
  __syncwarp();
  finish_rows(find_warp_panels(a.projections, blockIdx.y), a.input.scales, first_row, rows,
              [&](int r, int c) { return own[r][c]; });
}

}  // namespace

void launch_split(Stream& stream, const SplitArguments& a) {
  const int most = static_cast<int>(shared_bytes_of(stream.driver()) / sizeof(float) / 6 / kWarpInputs) * kWarpInputs;
  const int chunk = a.input.norm.gain != nullptr ? a.output.depth : std::min(a.output.depth, most);
  launch_early(stream, "split", split_kernel,
               {{static_cast<unsigned>(a.rows.most), blocks_for(a.output.depth, chunk)},
                {threads_for(chunk / 16, 256)},
                sizeof(float) * Staging::floats_for(a.input.norm, 1, chunk)},
               {a, chunk});
}

void launch_tiled_product(Stream& stream, const TiledProduct& a) {
  Dims grid{blocks_for(a.rows.most, kManyTileRows), 0};
  for (int i = 0; i < a.projections.count; ++i) grid.y += tiles_of(a.projections.items[i]);
  // Where the tiles are too few for the GPU, several blocks share the depth of each.
  constexpr int kLeastPairs = 2;
  const int pairs = a.input.depth / kBlockDepth / (a.expanded ? 2 : 4);
  const int wanted = std::max(stream.driver().info().multiprocessors / static_cast<int>(grid.x * grid.y), 1);
  const int split_pairs = std::max(static_cast<int>(blocks_for(pairs, wanted)), kLeastPairs);
  grid.z = blocks_for(pairs, split_pairs);
  const ManyRowsPlan plan{a, static_cast<int>(grid.z), 2 * split_pairs};
  launch_early(stream, "many rows", a.expanded ? many_rows_kernel<true> : many_rows_kernel<false>,
               {grid, {kManyThreads}, kInputStages * kInputStageBytes + SharedTile::kAlignment}, plan);
  if (plan.splits == 1) return;
  launch_early(stream, "add splits", add_splits_kernel,
               {{blocks_for(a.rows.most, kRowsToAddUp), grid.y}, {kManyThreads}}, plan);
}

}  // namespace strop::cuda

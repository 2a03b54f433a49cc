#include <algorithm>

#include "cuda/staging.cuh"
#include "cuda/weight_readers.cuh"

namespace strop::cuda {
namespace {

constexpr int kMostFewWarps = Staging::kMostWarps;
// The eight columns of a b operand are the two parts of this many rows.
constexpr int kOperandRows = 4;

struct FewRowsPlan {
  ProductArguments arguments;
  int panels;
  int tile_rows;
  int chunk;  ///< of the depth. Unless it is all, every warp has as many blocks in it
  int prefetch_bytes;
};

struct FewPanel {
  const FusedProjection* projection;
  int index;
};

__device__ __forceinline__ FewPanel find_panel(const Projections& projections, int index) {
  int which = 0;
  for (; index >= panels_of(projections.items[which].main); ++which) index -= panels_of(projections.items[which].main);
  return {&projections.items[which], index};
}

__device__ __forceinline__ void prefetch_panel(const FewRowsPlan& plan, int index, int expert) {
  const FewPanel panel = find_panel(plan.arguments.projections, index);
  const bool gated = panel.projection->factor.data != nullptr;
  for (int m = 0; m <= gated; ++m) {
    const PackedMatrix& matrix = m == 0 ? panel.projection->main : panel.projection->factor;
    const int bytes = min(matrix.panel_bytes, plan.prefetch_bytes >> gated);
    const std::byte* start = panel_at(matrix, panel.index, expert);
    constexpr int kStep = 4096;
    for (int offset = kStep * thread_index(); offset < bytes; offset += kStep * thread_count())
      prefetch_to_l2(start + offset, min(kStep, bytes - offset) / 16 * 16);
  }
}

// The blocks that a warp takes from one chunk.
struct WarpShare {
  const std::byte* panel;
  int chunk_start;
  int first;
  int end;
  int step;
};

// `inputs` is where the lane finds its part of each operand's row.
template <class Reader, int Operands>
__device__ __forceinline__ void add_share(const Reader& reader, const WarpShare& share,
                                          const float* const (&inputs)[Operands], int rows,
                                          float (&sums)[Operands][4]) {
  for (int start = share.first; start < share.end; start += Reader::kInFlight * share.step) {
    typename Reader::Block blocks[Reader::kInFlight];
    STROP_UNROLL
    for (int i = 0; i < Reader::kInFlight; ++i) {
      // A block past the end repeats the first, so that no branch keeps the loads apart.
      const int block = start + i * share.step;
      blocks[i] = reader.read(share.panel, block < share.end ? block : start, lane_index());
    }
    STROP_UNROLL
    for (int i = 0; i < Reader::kInFlight; ++i) {
      const int block = start + i * share.step;
      if (block >= share.end) break;
      const auto weights = reader.operands(blocks[i]);
      STROP_UNROLL
      for (int o = 0; o < Operands; ++o) {
        if (o == 0 || o * kOperandRows < rows)
          weights.multiply(load<uint4>(inputs[o] + (block - share.chunk_start) * kBlockDepth), sums[o]);
      }
    }
  }
}

// A block stages a tile of rows, and then takes one panel after another. Its warps share out the depth; half of them
// take a gate's factor. The tiles of a panel are neighbours in the grid, so all but one find it in the L2 cache.
template <int Operands, bool OnlyF16>
__global__ void __launch_bounds__(kMostFewWarps* kWarp, Operands == 1 && OnlyF16 ? 2 : 1)
    few_rows_kernel(STROP_IN_PLACE FewRowsPlan plan) {
  const ProductArguments& a = plan.arguments;
  let_next_kernel_start();
  const bool routed = a.experts.numbers != nullptr;
  const int first_row = static_cast<int>(blockIdx.x) * plan.tile_rows;
  int rows = min(plan.tile_rows, count_rows(a.rows) - first_row);
  // The memory is then busy while earlier kernels end, and while this one prepares its input.
  if (!routed && blockIdx.x == 0 && rows > 0) prefetch_panel(plan, blockIdx.y, 0);
  const Staging staging(a.input, plan.tile_rows, plan.chunk);
  wait_for_earlier_kernels();

  const int* tile = routed ? a.experts.numbers + blockIdx.x * (1 + plan.tile_rows) : nullptr;
  const int expert = routed ? tile[0] : 0;
  if (routed) rows = __popc(__ballot_sync(kAllLanes, lane_index() < plan.tile_rows && tile[1 + lane_index()] >= 0));
  if (rows <= 0) return wait_for_all_copies();
  if (routed) prefetch_panel(plan, blockIdx.y, expert);
  const auto output_row = [&](int r) { return routed ? tile[1 + r] : first_row + r; };
  const auto input_row = [&](int r) { return routed ? tile[1 + r] / a.experts.slots_for_each_input : first_row + r; };

  const float* inputs[Operands];
  STROP_UNROLL
  for (int o = 0; o < Operands; ++o)
    inputs[o] = staging.row(min(o * kOperandRows + lane_index() / 8, rows - 1)) + lane_index() % 8 * 4;
  float* warp_sums = dynamic_shared<float>() + Staging::floats_for(a.input.norm, plan.tile_rows, plan.chunk);
  constexpr int kWarpSums = Operands * kOperandRows * kPanelWidth;
  const int chunk_blocks = plan.chunk / kBlockDepth;

  for (int index = blockIdx.y; index < plan.panels; index += gridDim.y) {
    const int next = index + static_cast<int>(gridDim.y);
    if (next < plan.panels && (routed || blockIdx.x == 0)) prefetch_panel(plan, next, expert);
    const FewPanel panel = find_panel(a.projections, index);
    const FusedProjection& projection = *panel.projection;
    const int columns = projection.main.columns;
    const auto column_of = [&](int i) { return panel.index * kPanelWidth + i % kPanelWidth; };
    const auto terms_for = [&](int i) {
      const bool exists = i < rows * kPanelWidth && column_of(i) < columns;
      return exists ? terms_of(projection.epilogue, output_row(i / kPanelWidth), column_of(i), expert * columns)
                    : Terms{};
    };
    const Terms own_terms = terms_for(thread_index());

    const bool gated = projection.factor.data != nullptr;
    const int team = warp_count() >> gated;
    const PackedMatrix& matrix = warp_index() < team ? projection.main : projection.factor;
    const int blocks = blocks_of(matrix);
    // For the lane's row of each operand, in its two columns.
    float totals[Operands][2] = {};
    const float unscale = !OnlyF16 && matrix.integers.bits != 0 ? 1 : 1 / matrix.scale;
    for (int start = 0; start < blocks; start += chunk_blocks) {
      if (start != 0) __syncthreads();
      if (index == static_cast<int>(blockIdx.y) || chunk_blocks < blocks)
        staging.stage(rows, input_row, start * kBlockDepth);
      const WarpShare share{.panel = panel_at(matrix, panel.index, expert),
                            .chunk_start = start,
                            .first = start + (warp_index() & (team - 1)),
                            .end = min(blocks, start + chunk_blocks),
                            .step = team};
      float sums[Operands][4] = {};
      const auto add = [&](const auto& reader) { add_share(reader, share, inputs, rows, sums); };
      if constexpr (OnlyF16) {
        add(HalfReader{matrix.scale});
      } else {
        with_reader_of(matrix, add);
      }
      STROP_UNROLL
      for (int i = 0; i < 2 * Operands; ++i) {
        const float* parts = sums[i / 2] + i % 2 * 2;
        const int r = min(i / 2 * kOperandRows + lane_index() % 4, rows - 1);
        totals[i / 2][i % 2] += (parts[0] + parts[1]) * unscale * staging.scale_of(r);
      }
    }

    STROP_UNROLL
    for (int o = 0; o < Operands; ++o) {
      const int r = o * kOperandRows + lane_index() % 4;
      store(warp_sums + warp_index() * kWarpSums + r * kPanelWidth + lane_index() / 4 * 2,
            make_float2(totals[o][0], totals[o][1]));
    }
    __syncthreads();
    for (int i = thread_index(); i < rows * kPanelWidth; i += thread_count()) {
      const auto total = [&](int first_warp) {
        float sum = 0;
        STROP_UNROLL_BY(4)
        for (int warp = 0; warp < team; ++warp) sum += warp_sums[(first_warp + warp) * kWarpSums + i];
        return sum;
      };
      if (column_of(i) >= columns) continue;
      const Terms terms = i == thread_index() ? own_terms : terms_for(i);
      row_of(projection.epilogue.output, output_row(i / kPanelWidth))[column_of(i)] =
          finished(projection.epilogue.activation, terms, total(0), gated ? total(team) : 1);
    }
    if (next < plan.panels) __syncthreads();
  }
}

int padded_depth(int depth) { return static_cast<int>(blocks_for(depth, kBlockDepth)) * kBlockDepth; }

int warp_sum_floats(int warps, int tile_rows) {
  return warps * (tile_rows <= kOperandRows ? kOperandRows : ProductArguments::kMostTileRows) * kPanelWidth;
}

// How many floats shared memory holds of each of so many rows, and of a norm's gain and bias.
int room_for_each(const Driver& driver, int tile_rows) {
  const auto taken = warp_sum_floats(kMostFewWarps, tile_rows) + Staging::floats_for({}, 0, 0);
  return static_cast<int>(shared_bytes_of(driver) / sizeof(float) - taken) / (tile_rows + 2);
}

// Few panels get more warps each, as far as the depth gives them work. The rows have no say, because the count decides
// the order of each sum.
int warps_for(int blocks, int panels, int wanted) {
  constexpr int kLeastBlocks = 3;
  int warps = 2;
  while (warps < kMostFewWarps && 2 * warps * kLeastBlocks <= blocks && (warps < 4 || 2 * warps * panels <= wanted))
    warps *= 2;
  return warps;
}

}  // namespace

bool can_fuse_norm(const Driver& driver, int depth) {
  return padded_depth(depth) <= room_for_each(driver, kOperandRows);
}

int most_tile_rows(const Driver& driver, int depth) {
  int rows = ProductArguments::kMostTileRows;
  while (rows > kOperandRows && padded_depth(depth) > room_for_each(driver, rows)) rows /= 2;
  return rows;
}

void launch_few_rows(Stream& stream, const ProductArguments& a) {
  const Driver& driver = stream.driver();
  const DeviceInfo& device = driver.info();
  const bool routed = a.experts.numbers != nullptr;
  const int depth = padded_depth(a.input.depth);
  FewRowsPlan plan{.arguments = a};
  for (int i = 0; i < a.projections.count; ++i) plan.panels += panels_of(a.projections.items[i].main);
  // Half of what a multiprocessor's registers hold, so that the next kernel can start beside this one.
  const int resident_warps = kMostFewWarps * device.multiprocessors;
  const int matrices = a.projections.items[0].factor.data != nullptr ? 2 : 1;
  const int warps = warps_for(matrices * depth / kBlockDepth, plan.panels, resident_warps);

  plan.tile_rows = routed ? a.experts.tile_slots : std::min(a.rows.most, most_tile_rows(driver, a.input.depth));
  const auto tiles = [&] {
    return routed ? a.experts.count : static_cast<int>(blocks_for(a.rows.most, plan.tile_rows));
  };
  while (!routed && plan.tile_rows > kOperandRows && plan.panels * tiles() < device.multiprocessors)
    plan.tile_rows = std::max(plan.tile_rows / 2, kOperandRows);
  constexpr int kChunkUnit = kMostFewWarps * kBlockDepth;
  // A larger tile holds the whole depth, so no row's chunks depend on the others.
  const int room = room_for_each(driver, kOperandRows);
  plan.chunk = depth <= room ? depth : room / kChunkUnit * kChunkUnit;
  const std::size_t bytes = sizeof(float) * (Staging::floats_for(a.input.norm, plan.tile_rows, plan.chunk) +
                                             warp_sum_floats(warps, plan.tile_rows));

  const int resident =
      std::min(resident_warps / warps, static_cast<int>(shared_bytes_of(driver) / bytes) * device.multiprocessors);
  const unsigned rounds =
      blocks_for(plan.panels, routed ? blocks_for(4 * resident, tiles()) : blocks_for(resident, tiles()));
  const Dims grid{static_cast<unsigned>(tiles()), blocks_for(plan.panels, rounds)};
  // This kernel's and the next one's then fit into the cache together.
  plan.prefetch_bytes = static_cast<int>(device.cache_bytes / 4 / grid.y / (routed ? grid.x : 1));
  // The other readers take twice the registers.
  const bool only_f16 = std::all_of(a.projections.items, a.projections.items + a.projections.count, is_f16);
  const auto narrow = only_f16 ? few_rows_kernel<1, true> : few_rows_kernel<1, false>;
  const auto wide = only_f16 ? few_rows_kernel<4, true> : few_rows_kernel<4, false>;
  launch_early(stream, "few rows", plan.tile_rows <= kOperandRows ? narrow : wide,
               {grid, {static_cast<unsigned>(warps * kWarp)}, bytes}, plan);
}

}  // namespace strop::cuda

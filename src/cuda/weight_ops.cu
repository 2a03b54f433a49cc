#include "cuda/weight_ops.h"

#include "cuda/pieces.cuh"
#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

// Inputs that wait in shared memory at a time.
constexpr int kMatvecChunk = 2048;
constexpr int kMatvecWarps = 16;
constexpr int kMatvecTile = 4;

__host__ __device__ int panels_of(const PackedMatrix& matrix) { return (matrix.columns - 1) / kPanelWidth + 1; }
__host__ __device__ int blocks_of(const PackedMatrix& matrix) { return (matrix.depth - 1) / kBlockDepth + 1; }

__device__ const std::byte* block_at(const PackedMatrix& matrix, int panel, int block) {
  return matrix.data + (static_cast<std::size_t>(panel) * blocks_of(matrix) + block) * matrix.block_bytes;
}

__global__ void embed_kernel(EmbedArguments a) {
  const int row = row_at(a.rows, blockIdx.x);
  if (row < 0) return;
  const int column = a.by_position ? a.rows.states[row].position + a.offset : a.rows.states[row].token;
  const std::byte* panel = block_at(a.table, column / kPanelWidth, 0);
  const int lane = column % kPanelWidth;
  with_piece_of(a.table.format, [&](auto piece) {
    using Piece = decltype(piece);
    constexpr int kAcross = kPanelWidth / Piece::kColumns;
    for (int index = thread_index() * kAcross + lane / Piece::kColumns; index < blocks_of(a.table) * Piece::kPerBlock;
         index += thread_count() * kAcross) {
      piece.read(panel, index);
      STROP_UNROLL
      for (int d = 0; d < Piece::kDepths; ++d) {
        const int c = lane % Piece::kColumns;
        const int k = Piece::depth(index, d);
        if (k < a.table.depth) row_of(a.output, row)[k] = piece.scale(c) * piece.level(index, c, d);
      }
    }
  });
}

__global__ void expand_kernel(ExpandArguments a) {
  const std::byte* panel = block_at(a.matrix, a.first_panel + blockIdx.x, 0);
  const std::size_t stride = static_cast<std::size_t>(a.panels) * kPanelWidth;
  with_piece_of(a.matrix.format, [&](auto piece) {
    using Piece = decltype(piece);
    for (int index = blockIdx.y * blockDim.x + threadIdx.x; index < blocks_of(a.matrix) * Piece::kPerBlock;
         index += gridDim.y * blockDim.x) {
      piece.read(panel, index);
      float* corner = a.output + blockIdx.x * kPanelWidth + index * Piece::kColumns % kPanelWidth;
      STROP_UNROLL
      for (int d = 0; d < Piece::kDepths; ++d) {
        const auto weight = [&](int c) { return piece.scale(c) * piece.level(index, c, d); };
        STROP_UNROLL
        for (int c = 0; c < Piece::kColumns; c += 4) {
          store(corner + Piece::depth(index, d) * stride + c,
                make_float4(weight(c), weight(c + 1), weight(c + 2), weight(c + 3)));
        }
      }
    }
  });
}

template <int Rows>
struct MatvecShared {
  alignas(16) float input[Rows][kMatvecChunk];
  float sums[2][kMatvecWarps][Rows][kPanelWidth];  ///< of the main matrix and of the gate's factor
};

template <class Piece>
__device__ __forceinline__ void add_piece(const Piece& piece, int index, bool counts, const float* input,
                                          float (&sums)[Piece::kColumns]) {
  if constexpr (Piece::kDepths == 1) {
    const float x = counts ? input[Piece::depth(index, 0)] : 0;
    STROP_UNROLL
    for (int c = 0; c < Piece::kColumns; ++c) sums[c] = fmaf(piece.level(index, c, 0), x, sums[c]);
  } else {
    const auto low = load<float4>(input + Piece::depth(index, 0));
    const auto high = load<float4>(input + Piece::depth(index, kGroupDepth));
    const float x[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    STROP_UNROLL
    for (int c = 0; c < Piece::kColumns; ++c) {
      float dot = 0;
      STROP_UNROLL
      for (int d = 0; d < Piece::kDepths; ++d) dot = fmaf(piece.level(index, c, d), x[d], dot);
      sums[c] = fmaf(counts ? piece.scale(c) : 0, dot, sums[c]);
    }
  }
}

// Adds up the lanes that share columns. Each exchange halves the columns that a lane keeps, which takes a quarter of
// the shuffles of one reduction for each column.
template <int Columns>
__device__ __forceinline__ void add_lanes(float (&sums)[Columns], bool first, float* panel_sums) {
  constexpr int kAcross = kPanelWidth / Columns;
  const int lane = thread_index() % kWarp;
  STROP_UNROLL
  for (int kept = Columns / 2; kept > 0; kept /= 2) {
    const int distance = 2 * kAcross * kept;
    const bool upper = (lane & distance) != 0;
    STROP_UNROLL
    for (int c = 0; c < Columns / 2; ++c) {
      if (c >= kept) continue;
      const float low = sums[c];
      const float high = sums[c + kept];
      sums[c] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    }
  }
  const float total = sums[0] + __shfl_xor_sync(kAllLanes, sums[0], kAcross);
  if ((lane & kAcross) != 0) return;
  float& target = panel_sums[lane % kAcross * Columns + lane / (2 * kAcross)];
  target = first ? total : target + total;
}

template <class Piece, int Rows>
__device__ __forceinline__ void add_chunk(const std::byte* blocks, int count, const float (&input)[Rows][kMatvecChunk],
                                          bool first, float (&warp_sums)[Rows][kPanelWidth]) {
  const int pieces = count * Piece::kPerBlock;
  float sums[Rows][Piece::kColumns] = {};
  for (int start = thread_index(); start < pieces; start += Piece::kInFlight * thread_count()) {
    // A piece past the end repeats the first and counts for nothing, so that no branch keeps the loads apart.
    const auto counts = [&](int i) { return start + i * thread_count() < pieces; };
    const auto index = [&](int i) { return counts(i) ? start + i * thread_count() : start; };
    Piece batch[Piece::kInFlight];
    STROP_UNROLL
    for (int i = 0; i < Piece::kInFlight; ++i) batch[i].read(blocks, index(i));
    STROP_UNROLL
    for (int i = 0; i < Piece::kInFlight; ++i) {
      STROP_UNROLL
      for (int r = 0; r < Rows; ++r) add_piece(batch[i], index(i), counts(i), input[r], sums[r]);
    }
  }
  STROP_UNROLL
  for (int r = 0; r < Rows; ++r) add_lanes(sums[r], first, warp_sums[r]);
}

// Normed, and padded with zeros. Each thread asks for several inputs before it waits for the first.
template <int Rows>
__device__ __forceinline__ void stage_input(const MatvecArguments& a, const float* const (&inputs)[Rows],
                                            const Normalizer<Rows>& normalizer, int first, int count,
                                            float (&staged)[Rows][kMatvecChunk]) {
  constexpr int kInFlight = 4;
  const int last = a.projections[0].main.depth - 1;
  for (int start = thread_index(); start < count; start += kInFlight * thread_count()) {
    const auto place = [&](int i) { return start + i / Rows * thread_count(); };
    const auto depth = [&](int i) { return min(first + place(i), last); };
    float x[kInFlight * Rows];
    STROP_UNROLL
    for (int i = 0; i < kInFlight * Rows; ++i) x[i] = inputs[i % Rows][depth(i)];
    if (a.norm.gain != nullptr) {
      STROP_UNROLL
      for (int i = 0; i < kInFlight * Rows; ++i) x[i] = normalizer.apply(a.norm, i % Rows, depth(i), x[i]);
    }
    STROP_UNROLL
    for (int i = 0; i < kInFlight * Rows; ++i) {
      if (place(i) < count) staged[i % Rows][place(i)] = first + place(i) <= last ? x[i] : 0;
    }
  }
}

// Keeps the memory busy while the block prepares its input.
__device__ void prefetch_from(const PackedMatrix& matrix, int panel, int block) {
  const std::size_t offset = threadIdx.x * 64;
  if (block >= blocks_of(matrix) || offset >= (blocks_of(matrix) - block) * matrix.block_bytes) return;
  prefetch_to_l2(block_at(matrix, panel, block) + offset);
}

// A block takes one panel for a tile of rows, and its warps share out the depth. The tiles of a panel are neighbours
// in the grid, so that all but one find it in the L2 cache.
template <int Rows>
__global__ void __launch_bounds__(kMatvecWarps* kWarp, Rows == 1 ? 2 : 1) matvec_kernel(MatvecArguments a) {
  const int tiles = (a.rows.most - 1) / Rows + 1;
  const int first_index = blockIdx.x % tiles * Rows;
  int panel = blockIdx.x / tiles;
  int which = 0;
  for (; panel >= panels_of(a.projections[which].main); ++which) panel -= panels_of(a.projections[which].main);
  const FusedProjection& projection = a.projections[which];
  const int first_row = row_at(a.rows, first_index);
  if (first_row < 0) return;
  prefetch_from(projection.main, panel, 0);

  const int rows = min(Rows, count_rows(a.rows) - first_row);
  const float* inputs[Rows];
  STROP_UNROLL
  for (int r = 0; r < Rows; ++r) inputs[r] = row_of(a.input, first_row + min(r, rows - 1));
  Normalizer<Rows> normalizer;
  if (a.norm.gain != nullptr) normalizer.measure(a.norm, inputs);

  auto& shared = block_shared<MatvecShared<Rows>>();
  const int matrices = projection.factor.data != nullptr ? 2 : 1;
  constexpr int kChunkBlocks = kMatvecChunk / kBlockDepth;
  for (int block = 0; block < blocks_of(projection.main); block += kChunkBlocks) {
    const int count = min(kChunkBlocks, blocks_of(projection.main) - block);
    stage_input(a, inputs, normalizer, block * kBlockDepth, count * kBlockDepth, shared.input);
    __syncthreads();
    prefetch_from(projection.main, panel, block + kChunkBlocks);
    for (int m = 0; m < matrices; ++m) {
      const PackedMatrix& matrix = m == 0 ? projection.main : projection.factor;
      with_piece_of(matrix.format, [&](auto piece) {
        add_chunk<decltype(piece)>(block_at(matrix, panel, block), count, shared.input, block == 0,
                                   shared.sums[m][thread_index() / kWarp]);
      });
    }
    __syncthreads();
  }

  for (int i = thread_index(); i < rows * kPanelWidth; i += thread_count()) {
    const auto total = [&](int m) {
      float sum = 0;
      for (int warp = 0; warp < thread_count() / kWarp; ++warp) {
        sum += shared.sums[m][warp][i / kPanelWidth][i % kPanelWidth];
      }
      return sum;
    };
    const int column = panel * kPanelWidth + i % kPanelWidth;
    if (column >= projection.main.columns) continue;
    finish_element(projection.epilogue, first_row + i / kPanelWidth, column, total(0), matrices == 2 ? total(1) : 1);
  }
}

// Few panels get more warps each, as far as the depth gives them work. The device and the rows have no say, because
// the count decides the order of each sum.
unsigned warps_for(const PackedMatrix& matrix, int panels) {
  constexpr int kWarpsToFillAnH100 = 4096;
  const int depth_of_a_batch = matrix.format < WeightFormat::kQ8 ? 64 : 128;
  int warps = 1;
  while (warps < kMatvecWarps && warps * depth_of_a_batch < matrix.depth &&
         (warps < 4 || 2 * warps * panels <= kWarpsToFillAnH100)) {
    warps *= 2;
  }
  return warps;
}

}  // namespace

void launch_embed(Stream& stream, const EmbedArguments& a) {
  launch(stream, "embed", embed_kernel, {{static_cast<unsigned>(a.rows.most)}, {threads_for(a.table.depth, 512)}}, a);
}

void launch_expand(Stream& stream, const ExpandArguments& a) {
  const Dims grid{static_cast<unsigned>(a.panels), blocks_for(a.matrix.depth, 512)};
  launch(stream, "expand", expand_kernel, {grid, {threads_for(a.matrix.depth, 256)}}, a);
}

void launch_matvec(Stream& stream, const MatvecArguments& a) {
  int panels = 0;
  for (int i = 0; i < a.count; ++i) panels += panels_of(a.projections[i].main);
  const LaunchShape shape{{panels * blocks_for(a.rows.most, kMatvecTile)},
                          {warps_for(a.projections[0].main, panels) * kWarp}};
  launch(stream, "matvec", a.rows.most == 1 ? matvec_kernel<1> : matvec_kernel<kMatvecTile>, shape, a);
}

}  // namespace strop::cuda

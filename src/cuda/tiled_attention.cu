#include <algorithm>

#include "cuda/attention.cuh"
#include "cuda/tensor_cores.cuh"

namespace strop::cuda {
namespace {

// The rows of an a operand.
constexpr int kTileQueries = 16;
constexpr int kMostTeamWarps = 8;

// A KV head's queries are numbered by row and then by head, and a *team* of warps takes a tile of them. With few rows
// a tile has one row, its team shares out the keys, and z is the split. With many, a team is one warp, and z says
// which of the tile's segments it takes.
struct TiledPlan {
  AttentionArguments arguments;
  int group;
  int row_queries;  ///< the group, padded to whole tiles if a tile has one row
  bool by_row;
};

struct TileQuery {
  int row;
  int head;
  bool exists;
};

// The running softmax of the lane's two queries.
template <int HeadSize>
struct TileSums {
  float mixed[HeadSize / 8][4] = {};
  float best[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  ///< of the lane's own keys
};

template <int HeadSize>
struct TileQueries {
  float values[2][HeadSize / 4];
  int head[2];
  int position[2];
  int start[2];  ///< of the keys that it sees
  int end[2];
};

// Some lanes share a head of T, and take turns with its pieces of 16 bytes.
template <class T, int Lanes>
struct LaneShare {
  static constexpr int kPieceValues = 16 / sizeof(T);

  __device__ __forceinline__ static int dimension(int lane, int index) {
    return (index / kPieceValues * Lanes + lane) * kPieceValues + index % kPieceValues;
  }
  template <int Pieces>
  __device__ __forceinline__ static float value(const uint4 (&pieces)[Pieces], int index) {
    const uint4 piece = pieces[index / kPieceValues];
    if constexpr (std::is_same_v<T, float>) return __uint_as_float(word_of(piece, index % 4));
    return from_f16(half_of(word_of(piece, index % 8 / 2), index % 2));
  }
};
template <class T>
using KeyShare = LaneShare<T, 4>;
template <class T>
using ValueShare = LaneShare<T, 8>;

template <class T, int Count>
__device__ __forceinline__ void load_query(const float* query, int head_size, float (&values)[Count]) {
  STROP_UNROLL
  for (int i = 0; i < Count; i += 4) {
    const int k = KeyShare<T>::dimension(lane_index() % 4, i);
    const float4 x = query != nullptr && k < head_size ? load<float4>(query + k) : make_float4(0, 0, 0, 0);
    values[i] = x.x;
    values[i + 1] = x.y;
    values[i + 2] = x.z;
    values[i + 3] = x.w;
  }
}

// An a operand in two parts.
struct SplitTf32 {
  uint4 first, second;

  __device__ __forceinline__ SplitTf32(float x, float y, float z, float w) {
    split_tf32(x, first.x, second.x);
    split_tf32(y, first.y, second.y);
    split_tf32(z, first.z, second.z);
    split_tf32(w, first.w, second.w);
  }

  // One part holds an f16.
  template <class T>
  __device__ __forceinline__ void multiply(float x, float y, float (&sums)[4]) const {
    uint2 b = make_uint2(__float_as_uint(x), __float_as_uint(y));
    if constexpr (std::is_same_v<T, float>) {
      uint2 rest;
      split_tf32(x, b.x, rest.x);
      split_tf32(y, b.y, rest.y);
      add_tf32_product(sums, first, rest);
    }
    add_tf32_product(sums, second, b);
    add_tf32_product(sums, first, b);
  }
};

// Turns a step's products into weights, and returns by how much the earlier ones shrink.
template <int HeadSize, int Tiles>
__device__ __forceinline__ float weigh(const AttentionArguments& a, const TileQueries<HeadSize>& queries, int q,
                                       int first, float (&scores)[Tiles][4], TileSums<HeadSize>& sums) {
  constexpr float kLog2e = 1.44269504F;
  const auto score = [&](int i) -> float& { return scores[i / 2][2 * q + i % 2]; };
  const auto key = [&](int i) { return first + i / 2 * 8 + lane_index() % 4 * 2 + i % 2; };
  if (a.relative_bias == nullptr && a.softcap == 0) {
    STROP_UNROLL
    for (int i = 0; i < 2 * Tiles; ++i) score(i) *= a.scale;
  } else {
    STROP_UNROLL
    for (int i = 0; i < 2 * Tiles; ++i)
      score(i) = score_of_product(a, score(i), queries.head[q], key(i) - queries.position[q]);
  }
  float best = sums.best[q];
  STROP_UNROLL
  for (int i = 0; i < 2 * Tiles; ++i) {
    if (key(i) < queries.start[q] || key(i) >= queries.end[q]) score(i) = -INFINITY;
    best = fmaxf(best, score(i));
  }
  best = join_lanes(best, 1, 4, Largest{});
  const float shift = best > -INFINITY ? best : 0;
  const float shrink = quick_exp2((sums.best[q] - shift) * kLog2e);
  sums.best[q] = best;
  sums.total[q] *= shrink;
  STROP_UNROLL
  for (int i = 0; i < 2 * Tiles; ++i) sums.total[q] += score(i) = quick_exp2((score(i) - shift) * kLog2e);
  return shrink;
}

// As many as the registers hold.
template <int HeadSize>
constexpr int kStepKeys = 2048 / HeadSize;

// Keys and values go from memory straight to the operands. A key past `end` repeats the last and is masked. A piece
// past the head repeats the last too, and meets zeros of the query or is not written.
template <class T, int HeadSize>
__device__ __forceinline__ void attend_to_keys(const AttentionArguments& a, PageTable cache, int first, int end,
                                               const TileQueries<HeadSize>& queries, TileSums<HeadSize>& sums) {
  constexpr int kTiles = kStepKeys<HeadSize> / 8;
  constexpr int kPieces = HeadSize * sizeof(T) / 16;
  const KvShape& shape = a.cache;
  const int g = lane_index() / 4, t = lane_index() % 4;
  const int last_piece = shape.head_size / KeyShare<T>::kPieceValues - 1;
  const int last_key = min(kStepKeys<HeadSize>, end - first) - 1;
  const std::byte* const pages[2] = {page_of(shape, cache, first), page_of(shape, cache, first + last_key)};
  const unsigned head = blockIdx.x * shape.head_size * sizeof(T);
  const auto piece_at = [&](const KvPart& part, int key, int piece) {
    const unsigned slot = static_cast<unsigned>(first) % KvShape::kPagePositions + min(key, last_key);
    const auto position = static_cast<unsigned>(slot % KvShape::kPagePositions * shape.position_bytes);
    return load<uint4>((slot < KvShape::kPagePositions ? pages[0] : pages[1]) +
                       (position + head + part.codes + min(piece, last_piece) * 16));
  };

  uint4 keys[kTiles][kPieces / 4];
  STROP_UNROLL
  for (int i = 0; i < kTiles * kPieces / 4; ++i)
    keys[i % kTiles][i / kTiles] = piece_at(shape.keys[0], i % kTiles * 8 + g, i / kTiles * 4 + t);
  float scores[kTiles][4] = {};
  STROP_UNROLL
  for (int i = 0; i < HeadSize / 4; i += 2) {
    const SplitTf32 query(queries.values[0][i], queries.values[1][i], queries.values[0][i + 1],
                          queries.values[1][i + 1]);
    STROP_UNROLL
    for (int j = 0; j < kTiles; ++j)
      query.multiply<T>(KeyShare<T>::value(keys[j], i), KeyShare<T>::value(keys[j], i + 1), scores[j]);
  }

  uint4 values[kTiles][2][kPieces / 8];
  STROP_UNROLL
  for (int j = 0; j < kTiles; ++j) {
    STROP_UNROLL
    for (int i = 0; i < kPieces / 4; ++i)
      values[j][i % 2][i / 2] = piece_at(shape.values, 8 * j + 2 * t + i % 2, i / 2 * 8 + g);
  }
  const float shrink[2] = {weigh(a, queries, 0, first, scores, sums), weigh(a, queries, 1, first, scores, sums)};
  // Tensor cores round their sums towards zero, which would add up over a long context. So each step starts afresh.
  constexpr int kBatch = 8;
  STROP_UNROLL
  for (int start = 0; start < HeadSize / 8; start += kBatch) {
    float mixed[kBatch][4] = {};
    STROP_UNROLL
    for (int j = 0; j < kTiles; ++j) {
      const SplitTf32 weights(scores[j][0], scores[j][2], scores[j][1], scores[j][3]);
      STROP_UNROLL
      for (int d = 0; d < kBatch; ++d)
        weights.multiply<T>(ValueShare<T>::value(values[j][0], start + d),
                            ValueShare<T>::value(values[j][1], start + d), mixed[d]);
    }
    STROP_UNROLL
    for (int i = 0; i < 4 * kBatch; ++i) {
      float& sum = sums.mixed[start + i / 4][i % 4];
      sum = fmaf(sum, shrink[i % 4 / 2], mixed[i / 4][i % 4]);
    }
  }
}

// What a warp leaves in shared memory for each query: as a partial, padded.
template <int HeadSize>
constexpr int kResultFloats = HeadSize + 4;

template <class T, int HeadSize>
__device__ __forceinline__ void store_result(const TileSums<HeadSize>& sums, int q, bool exists, float* result) {
  const float total = join_lanes(sums.total[q], 1, 4, Sum{});
  if (!exists) return;
  STROP_UNROLL
  for (int i = 0; i < HeadSize / 16; ++i) {
    const int d = i / 2 * 4;
    const auto at = [&](int offset) { return sums.mixed[d + offset][2 * q + i % 2]; };
    store(result + ValueShare<T>::dimension(lane_index() % 4 * 2 + i % 2, d), make_float4(at(0), at(1), at(2), at(3)));
  }
  if (lane_index() % 4 == 0) store(result + HeadSize, make_float2(sums.best[q], total));
}

// Joins the results of a team's warps, for four dimensions of one query.
template <int HeadSize>
__device__ __forceinline__ void write_results(const AttentionArguments& a, const TileQuery& query, int dimension,
                                              const float* results, int warps) {
  constexpr int kWarpFloats = kTileQueries * kResultFloats<HeadSize>;
  float best = -INFINITY;
  for (int warp = 0; warp < warps; ++warp) best = fmaxf(best, results[warp * kWarpFloats + HeadSize]);
  float sums[4] = {};
  float total = 0;
  STROP_UNROLL_BY(4)
  for (int warp = 0; warp < warps; ++warp) {
    const auto softmax = load<float2>(results + warp * kWarpFloats + HeadSize);
    const auto mixed = load<float4>(results + warp * kWarpFloats + dimension);
    const float weight = expf(softmax.x - best);
    total = fmaf(weight, softmax.y, total);
    sums[0] = fmaf(weight, mixed.x, sums[0]);
    sums[1] = fmaf(weight, mixed.y, sums[1]);
    sums[2] = fmaf(weight, mixed.z, sums[2]);
    sums[3] = fmaf(weight, mixed.w, sums[3]);
  }
  const int size = a.cache.head_size;
  if (a.partials == nullptr) {
    const float scale = 1 / total_with_sink(a, query.head, best, total);
    return store(row_of(a.output, query.row) + query.head * size + dimension,
                 make_float4(sums[0] * scale, sums[1] * scale, sums[2] * scale, sums[3] * scale));
  }
  float* partial = partial_of(a, query.row, query.head, blockIdx.z);
  STROP_UNROLL
  for (int i = 0; i < 4; ++i) partial[dimension + i] = sums[i];
  if (dimension == 0) store(partial + size, make_float2(best, total));
}

template <class T, int HeadSize>
__global__ void __launch_bounds__(kMostTeamWarps* kWarp, 1) tiled_attention_kernel(STROP_IN_PLACE TiledPlan plan) {
  const AttentionArguments& a = plan.arguments;
  const KvShape& shape = a.cache;
  let_next_kernel_start();
  const int team = plan.by_row ? warp_count() : 1;
  const int member = plan.by_row ? warp_index() : 0;
  // Tiles with the most keys start first. Those are the last, and the first, to which RowOrder moves a last row.
  const int block = blockIdx.y == 0 ? 0 : static_cast<int>(gridDim.y - blockIdx.y);
  const int first_query = (plan.by_row ? block : block * warp_count() + warp_index()) * kTileQueries;
  const int rows = count_rows(a.rows);
  const int first_row = first_query / plan.row_queries;
  if (first_row >= rows) return wait_for_earlier_kernels();
  const int segment = a.rows.states[first_row].segment + (plan.by_row ? 0 : static_cast<int>(blockIdx.z));
  const auto query_at = [&](int index) {
    const int row = (first_query + index) / plan.row_queries;
    const int within = (first_query + index) % plan.row_queries;
    const bool exists = row < rows && within < plan.group && (plan.by_row || a.rows.states[row].segment == segment);
    return TileQuery{row, static_cast<int>(blockIdx.x) * plan.group + (exists ? within : 0), exists};
  };

  const TileQuery own[2] = {query_at(lane_index() / 4), query_at(lane_index() / 4 + 8)};
  TileQueries<HeadSize> queries;
  int start = AttentionArguments::kNoLimit, end = 0, some_row = -1;
  STROP_UNROLL
  for (int q = 0; q < 2; ++q) {
    queries.head[q] = own[q].head;
    queries.position[q] = queries.start[q] = queries.end[q] = 0;
    if (!own[q].exists) continue;
    const RowState& state = a.rows.states[own[q].row];
    const SeenKeys seen = keys_seen(a, state);
    queries.position[q] = state.position;
    queries.start[q] = seen.start + (plan.by_row ? static_cast<int>(blockIdx.z) * seen.per_split : 0);
    queries.end[q] = min(seen.end, queries.start[q] + seen.per_split);
    start = min(start, queries.start[q]);
    end = max(end, queries.end[q]);
    some_row = own[q].row;
  }
  const auto larger = [](int x, int y) { return max(x, y); };
  start = -join_lanes(-start, 4, kWarp, larger);
  end = join_lanes(end, 4, kWarp, larger);
  some_row = join_lanes(some_row, 4, kWarp, larger);
  if (some_row < 0 || (blockIdx.z != 0 && start >= end)) return wait_for_earlier_kernels();
  const int head_bytes = shape.head_size * static_cast<int>(sizeof(T));
  const PageTable cache = cache_seen(a, a.rows.states[some_row]);
  const int prefetched = plan.by_row ? min(end, start + kSplitKeys) : start;
  for (int key = start + thread_index(); key < prefetched; key += thread_count()) {
    const std::byte* head = position_in(shape, cache, key) + blockIdx.x * head_bytes;
    for (int offset = 0; offset < head_bytes; offset += 64) {
      prefetch_to_l2(head + shape.keys[0].codes + offset);
      prefetch_to_l2(head + shape.values.codes + offset);
    }
  }
  wait_for_earlier_kernels();

  constexpr int kKeys = kStepKeys<HeadSize>;
  const int busy_warps = min(team, (end - start - 1) / kKeys + 1);
  float* results = dynamic_shared<float>() + (warp_index() - member) * kTileQueries * kResultFloats<HeadSize>;
  if (member < busy_warps) {
    STROP_UNROLL
    for (int q = 0; q < 2; ++q) {
      const float* query = own[q].exists ? row_of(a.queries, own[q].row) + own[q].head * shape.head_size : nullptr;
      load_query<T>(query, shape.head_size, queries.values[q]);
    }
    TileSums<HeadSize> sums;
    STROP_UNROLL_BY(1)
    for (int first = start + member * kKeys; first < end; first += team * kKeys)
      attend_to_keys<T>(a, cache, first, end, queries, sums);
    STROP_UNROLL
    for (int q = 0; q < 2; ++q) {
      const int index = member * kTileQueries + lane_index() / 4 + 8 * q;
      store_result<T>(sums, q, own[q].exists, results + index * kResultFloats<HeadSize>);
    }
  }
  plan.by_row ? __syncthreads() : __syncwarp();
  for (int i = member * kWarp + lane_index(); i < kTileQueries * HeadSize / 4; i += team * kWarp) {
    const int index = i / (HeadSize / 4);
    const int dimension = i % (HeadSize / 4) * 4;
    const TileQuery query = query_at(index);
    if (query.exists && dimension < shape.head_size)
      write_results<HeadSize>(a, query, dimension, results + index * kResultFloats<HeadSize>, busy_warps);
  }
}

template <int HeadSize>
void launch_tiled(Stream& stream, const AttentionArguments& a) {
  const int group = a.heads / a.cache.heads;
  const bool by_row = a.rows.most <= kFewRows;
  const TiledPlan plan{a, group, by_row ? static_cast<int>(blocks_for(group, kTileQueries)) * kTileQueries : group,
                       by_row};
  const unsigned tiles = blocks_for(static_cast<std::size_t>(a.rows.most) * plan.row_queries, kTileQueries);
  // Few keys still meet the warps that they would meet in a whole team, and so give the same bits.
  constexpr int kSmallTeam = AttentionArguments::kFewKeys / kStepKeys<HeadSize>;
  const unsigned warps =
      by_row ? (a.most_keys <= AttentionArguments::kFewKeys ? kSmallTeam : kMostTeamWarps) : kMostTeamWarps / 2;
  const int layers =
      by_row ? (a.partials != nullptr ? AttentionArguments::kSplits : 1) : std::min(a.segments, kTileQueries);
  const Dims grid{static_cast<unsigned>(a.cache.heads), by_row ? tiles : blocks_for(tiles, warps),
                  static_cast<unsigned>(layers)};
  launch_early(
      stream, "tiled attention",
      a.cache.values.bits == 32 ? tiled_attention_kernel<float, HeadSize> : tiled_attention_kernel<F16, HeadSize>,
      {grid, {warps * kWarp}, sizeof(float) * warps * kTileQueries * kResultFloats<HeadSize>}, plan);
}

}  // namespace

void launch_tiled_attention(Stream& stream, const AttentionArguments& a) {
  a.cache.head_size <= 64 ? launch_tiled<64>(stream, a) : launch_tiled<128>(stream, a);
}

}  // namespace strop::cuda

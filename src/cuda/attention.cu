#include "cuda/attention.cuh"

namespace strop::cuda {
namespace {

// A block for each row and head, once for keys and once for values.
__global__ void cache_write_kernel(CacheWriteArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const KvShape& shape = a.cache;
  const int head = blockIdx.y;
  const RowState& state = a.rows.states[row];
  std::byte* position = position_in(shape, state.table, state.position);
  float* vector = block_shared<HeadVector>().values;
  if (blockIdx.z == 0) {
    to_key_space(shape, row_of(a.keys.input, row) + head * shape.head_size, vector);
    encode_part(*shape.tables, shape.keys[0], false, vector, position, head);
    encode_part(*shape.tables, shape.keys[1], false, vector + units_of(shape.keys[0]) * kKvUnit, position, head);
    return;
  }
  for (int i = thread_index(); i < units_of(shape.values) * kKvUnit; i += thread_count()) {
    vector[i] = i < shape.head_size ? row_of(a.values, row)[head * shape.head_size + i] : 0;
  }
  __syncthreads();
  rotate_part(*shape.tables, shape.values, vector, false);
  encode_part(*shape.tables, shape.values, true, vector, position, head);
}

constexpr int kPlainElements = 4;

// A row's elements are its rotated queries, then its keys, then its values.
__global__ void plain_cache_write_kernel(STROP_IN_PLACE CacheWriteArguments a) {
  const KvShape& shape = a.cache;
  const int row = blockIdx.x;
  let_next_kernel_start();
  if (row >= count_rows(a.rows)) return wait_for_earlier_kernels();
  const RowState& state = a.rows.states[row];
  std::byte* position = position_in(shape, state.table, state.position);
  wait_for_earlier_kernels();
  const int width = shape.heads * shape.head_size;
  const auto key_of = [&](int i) {
    return (static_cast<int>(blockIdx.y) * kPlainElements + i) * thread_count() + thread_index() - a.queries.width;
  };
  float x[kPlainElements] = {};
  STROP_UNROLL
  for (int i = 0; i < kPlainElements; ++i) {
    const int key = key_of(i);
    if (key < width) {
      x[i] = rotated_element(key < 0 ? a.queries.rotation : a.keys, row, key < 0 ? key + a.queries.width : key);
    } else if (key < 2 * width) {
      x[i] = row_of(a.values, row)[key - width];
    }
  }
  STROP_UNROLL
  for (int i = 0; i < kPlainElements; ++i) {
    const int key = key_of(i);
    if (key < 0) {
      row_of(a.queries.output, row)[key + a.queries.width] = x[i];
    } else if (key < 2 * width) {
      const int bytes = shape.values.bits / 8;
      std::byte* place =
          position + (key < width ? shape.keys[0].codes + key * bytes : shape.values.codes + (key - width) * bytes);
      bytes == sizeof(float) ? store(place, x[i]) : store(place, to_f16_bits(x[i]));
    }
  }
}

struct KeyWeights {
  float values[kAttentionThreads];
};

// `vector` holds the weighted sum of the values, whose weights add up to `total`.
__device__ void write_head(const AttentionArguments& a, int row, float* vector, float best, float total) {
  total = total_with_sink(a, blockIdx.y, best, total);
  __syncthreads();
  rotate_part(*a.cache.tables, a.cache.values, vector, true);
  for (int i = thread_index(); i < a.cache.head_size; i += thread_count()) {
    row_of(a.output, row)[blockIdx.y * a.cache.head_size + i] = vector[i] / total;
  }
}

// A block for each row, query head and split, with a running softmax over tiles of keys. In a tile, each thread
// scores one key. Then each mixes one unit of the values, from every so many positions.
__global__ void __launch_bounds__(kAttentionThreads, 4) attention_kernel(AttentionArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const KvShape& shape = a.cache;
  const RowState& state = a.rows.states[row];
  const SeenKeys seen = keys_seen(a, state);
  const int start = seen.start + static_cast<int>(blockIdx.z) * seen.per_split;
  const int end = min(seen.end, start + seen.per_split);
  if (blockIdx.z != 0 && start >= end) return;
  const int head = blockIdx.y;
  const int kv_head = head / (a.heads / shape.heads);
  const PageTable cache = cache_seen(a, state);
  float* weights = block_shared<KeyWeights>().values;
  float* vector = block_shared<HeadVector>().values;
  to_key_space(shape, row_of(a.queries, row) + head * shape.head_size, vector);

  const int units = units_of(shape.values);
  const int slices = thread_count() / units;
  const int slice = thread_index() / units;
  const int own_codes = codes_of(shape.values, kv_head) + thread_index() % units * shape.values.bits;
  float best = -INFINITY;
  float total = 0;
  float mixed[kKvUnit] = {};
  for (int first = start; first < end; first += thread_count()) {
    const int key = first + thread_index();
    float score = -INFINITY;
    float value_scale = 0;
    if (key < end) {
      const std::byte* position = position_in(shape, cache, key);
      value_scale = scale_of(shape.values, position, kv_head);
      score = score_of_product(a, score_key(shape, position, kv_head, vector), head, key - state.position);
    }
    const float new_best = fmaxf(best, reduce_block(score, Largest{}));
    const float shrink = expf(best - new_best);
    const float weight = expf(score - new_best);
    best = new_best;
    total = fmaf(total, shrink, weight);
    weights[thread_index()] = weight * value_scale;
    __syncthreads();
    STROP_UNROLL
    for (int i = 0; i < kKvUnit; ++i) mixed[i] *= shrink;
    const int count = slice < slices ? min(thread_count(), end - first) : 0;
    const auto address = [&](int k) { return position_in(shape, cache, first + k) + own_codes; };
    read_units(*shape.tables, shape.values, {slice, count, slices}, address,
               [&](int k, float counts, const float* value) {
                 STROP_UNROLL
                 for (int i = 0; i < kKvUnit; ++i) mixed[i] = fmaf(counts * weights[k], value[i], mixed[i]);
               });
    __syncthreads();
  }

  total = reduce_block(total, Sum{});
  float* sums = a.partials == nullptr ? vector : partial_of(a, row, head, blockIdx.z);
  add_up_slices(shape, mixed, sums);
  if (a.partials == nullptr) return write_head(a, row, vector, best, total);
  if (thread_index() != 0) return;
  sums[shape.head_size] = best;
  sums[shape.head_size + 1] = total;
}

// A query that needed only one split gets the bits that it would have got alone.
__global__ void merge_splits_kernel(AttentionArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const SeenKeys seen = keys_seen(a, a.rows.states[row]);
  const int splits = (seen.end - seen.start - 1) / seen.per_split + 1;
  const int size = a.cache.head_size;
  float best = -INFINITY;
  for (int split = 0; split < splits; ++split) best = fmaxf(best, partial_of(a, row, blockIdx.y, split)[size]);
  const auto merged = [&](int i) {
    float sum = 0;
    for (int split = 0; split < splits; ++split) {
      const float* partial = partial_of(a, row, blockIdx.y, split);
      sum = fmaf(expf(partial[size] - best), partial[i], sum);
    }
    return sum;
  };
  float* vector = block_shared<HeadVector>().values;
  for (int i = thread_index(); i < size; i += thread_count()) vector[i] = merged(i);
  write_head(a, row, vector, best, merged(size + 1));
}

}  // namespace

void launch_cache_write(Stream& stream, const CacheWriteArguments& a) {
  if (a.cache.is_plain()) {
    const int elements = a.queries.width + 2 * a.cache.heads * a.cache.head_size;
    return launch_early(stream, "plain cache write", plain_cache_write_kernel,
                        thread_for_each(a.rows, (elements - 1) / kPlainElements + 1), a);
  }
  const Dims grid{static_cast<unsigned>(a.rows.most), static_cast<unsigned>(a.cache.heads), 2};
  launch_early(stream, "cache write", cache_write_kernel, {grid, {threads_for(a.cache.head_size, kAttentionThreads)}},
               a);
}

void launch_attention(Stream& stream, const AttentionArguments& a) {
  const LaunchShape queries{{static_cast<unsigned>(a.rows.most), static_cast<unsigned>(a.heads)},
                            {threads_for(2 * a.cache.head_size, kAttentionThreads)}};
  LaunchShape splits = queries;
  if (a.partials != nullptr) splits.grid.z = AttentionArguments::kSplits;
  if (a.cache.is_plain() && a.cache.head_size <= kWidestTiledHead) {
    launch_tiled_attention(stream, a);
  } else {
    launch_early(stream, "attention", attention_kernel, splits, a);
  }
  if (a.partials != nullptr) launch_early(stream, "merge splits", merge_splits_kernel, queries, a);
}

}  // namespace strop::cuda

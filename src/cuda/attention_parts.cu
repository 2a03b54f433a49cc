#include "cuda/attention.cuh"

// Each kernel has a block for each row and head.
namespace strop::cuda {
namespace {

__device__ __forceinline__ float* own_head(View view, int row, int width) {
  return row_of(view, row) + static_cast<std::size_t>(blockIdx.y) * width;
}

__device__ __forceinline__ int own_kv_head(const AttentionArguments& a) {
  return static_cast<int>(blockIdx.y) / (a.heads / a.cache.heads);
}

__global__ void scores_kernel(STROP_IN_PLACE AttentionPartArguments part) {
  const AttentionArguments& a = part.whole;
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const RowState& state = a.rows.states[row];
  const SeenKeys seen = keys_seen(a, state);
  float* query = block_shared<HeadVector>().values;
  to_key_space(a.cache, own_head(a.queries, row, a.cache.head_size), query);
  for (int key = thread_index(); key < part.keys; key += thread_count()) {
    float score = -INFINITY;
    if (key >= seen.start && key < seen.end) {
      const float product = score_key(a.cache, position_in(a.cache, cache_seen(a, state), key), own_kv_head(a), query);
      score = score_of_product(a, product, blockIdx.y, key - state.position);
    }
    own_head(a.output, row, part.keys)[key] = score;
  }
}

__global__ void pattern_kernel(STROP_IN_PLACE AttentionPartArguments part) {
  const AttentionArguments& a = part.whole;
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const SeenKeys seen = keys_seen(a, a.rows.states[row]);
  const float* scores = own_head(a.queries, row, part.keys);
  float best = -INFINITY;
  for (int key = seen.start + thread_index(); key < seen.end; key += thread_count()) best = fmaxf(best, scores[key]);
  best = reduce_block(best, Largest{});
  float total = 0;
  for (int key = seen.start + thread_index(); key < seen.end; key += thread_count()) total += expf(scores[key] - best);
  total = total_with_sink(a, blockIdx.y, best, reduce_block(total, Sum{}));
  for (int key = thread_index(); key < part.keys; key += thread_count())
    own_head(a.output, row, part.keys)[key] =
        key >= seen.start && key < seen.end ? expf(scores[key] - best) / total : 0;
}

__global__ void mix_values_kernel(STROP_IN_PLACE AttentionPartArguments part) {
  const AttentionArguments& a = part.whole;
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const KvShape& shape = a.cache;
  const SeenKeys seen = keys_seen(a, a.rows.states[row]);
  const PageTable cache = cache_seen(a, a.rows.states[row]);
  const float* pattern = own_head(a.queries, row, part.keys);
  const int units = units_of(shape.values);
  const int slices = thread_count() / units;
  const int slice = thread_index() / units;
  const int own_codes = codes_of(shape.values, own_kv_head(a)) + thread_index() % units * shape.values.bits;
  const auto address = [&](int key) { return position_in(shape, cache, key) + own_codes; };
  float mixed[kKvUnit] = {};
  read_units(*shape.tables, shape.values, {seen.start + slice, slice < slices ? seen.end : 0, slices}, address,
             [&](int key, float counts, const float* value) {
               const float weight =
                   counts * pattern[key] * scale_of(shape.values, position_in(shape, cache, key), own_kv_head(a));
               STROP_UNROLL
               for (int i = 0; i < kKvUnit; ++i) mixed[i] = fmaf(weight, value[i], mixed[i]);
             });
  float* sums = block_shared<HeadVector>().values;
  add_up_slices(shape, mixed, sums);
  __syncthreads();
  rotate_part(*shape.tables, shape.values, sums, true);
  for (int i = thread_index(); i < shape.head_size; i += thread_count())
    own_head(a.output, row, shape.head_size)[i] = sums[i];
}

}  // namespace

void launch_attention_part(Stream& stream, const AttentionPartArguments& a) {
  using Kind = AttentionPart::Kind;
  const Dims grid{static_cast<unsigned>(a.whole.rows.most), static_cast<unsigned>(a.whole.heads)};
  const unsigned threads = threads_for(a.keys + a.whole.cache.head_size, kAttentionThreads);
  launch_early(stream, "attention part",
               a.kind == Kind::kScores    ? scores_kernel
               : a.kind == Kind::kPattern ? pattern_kernel
                                          : mix_values_kernel,
               {grid, {threads}}, a);
}

}  // namespace strop::cuda

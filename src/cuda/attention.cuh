#pragma once

#include "cuda/kv_codes.cuh"

// What the attention kernels share.
namespace strop::cuda {

constexpr int kAttentionThreads = 128;
static_assert(kAttentionThreads * kKvUnit >= KvShape::kWidestHead, "each unit of a value needs a thread");

constexpr int kWidestTiledHead = 128;
/// The part of launch_attention that takes plain caches, on tensor cores.
void launch_tiled_attention(Stream& stream, const AttentionArguments& a);

struct SeenKeys {
  int start;
  int end;
  int per_split;
};

__device__ __forceinline__ SeenKeys keys_seen(const AttentionArguments& a, const RowState& state) {
  const int start = a.reads_memory ? 0 : max(0, state.position - a.before);
  const int end =
      a.reads_memory ? state.memory_length : state.position + 1 + min(a.after, state.length - 1 - state.position);
  const int even_share = (end - start - 1) / AttentionArguments::kSplits + 1;
  return {start, end, a.partials == nullptr ? end - start : max(+kSplitKeys, even_share)};
}

__device__ __forceinline__ PageTable cache_seen(const AttentionArguments& a, const RowState& state) {
  return a.reads_memory ? state.memory_table : state.table;
}

/// The weighted sum of the values, then the best score, then the sum of the weights.
__device__ __forceinline__ float* partial_of(const AttentionArguments& a, int row, int head, int split) {
  const std::size_t query = row * a.heads + head;
  return a.partials + (query * AttentionArguments::kSplits + split) * (a.cache.head_size + 2);
}

__device__ __forceinline__ float score_key(const KvShape& shape, const std::byte* position, int head,
                                           const float* query) {
  float score = 0;
  for (int p = 0; p < 2 && shape.keys[p].size != 0; ++p) {
    const KvPart& part = shape.keys[p];
    const std::byte* codes = position + codes_of(part, head);
    float dot = 0;
    const auto address = [&](int unit) { return codes + unit * part.bits; };
    read_units(*shape.tables, part, {0, units_of(part), 1}, address, [&](int unit, float counts, const float* key) {
      float sum = 0;
      STROP_UNROLL
      for (int i = 0; i < kKvUnit; ++i) sum = fmaf(key[i], query[unit * kKvUnit + i], sum);
      dot = fmaf(counts, sum, dot);
    });
    score = fmaf(dot, scale_of(part, position, head), score);
    query += units_of(part) * kKvUnit;
  }
  return score;
}

/// Each thread has summed one unit of the values over a slice of the keys. Every thread calls this, which writes the
/// sum over all slices for each dimension.
__device__ __forceinline__ void add_up_slices(const KvShape& shape, const float (&own)[kKvUnit], float* sums) {
  struct SliceSums {
    float values[kAttentionThreads][kKvUnit];
  };
  auto& all = block_shared<SliceSums>().values;
  STROP_UNROLL
  for (int i = 0; i < kKvUnit; ++i) all[thread_index()][i] = own[i];
  __syncthreads();
  const int units = units_of(shape.values);
  for (int i = thread_index(); i < shape.head_size; i += thread_count()) {
    float sum = 0;
    for (int slice = 0; slice < thread_count() / units; ++slice) sum += all[slice * units + i / kKvUnit][i % kKvUnit];
    sums[i] = sum;
  }
}

/// What the softmax takes for the product of a query and a key that lies `distance` after it.
__device__ __forceinline__ float score_of_product(const AttentionArguments& a, float product, int head, int distance) {
  if (a.relative_bias != nullptr)
    product += a.relative_bias[head * a.bias_size + min(max(a.bias_size / 2 + distance, 0), a.bias_size - 1)];
  const float score = product * a.scale;
  return a.softcap != 0 ? a.softcap * tanhf(score / a.softcap) : score;
}

__device__ __forceinline__ float total_with_sink(const AttentionArguments& a, int head, float best, float total) {
  return a.sinks != nullptr ? total + expf(a.sinks[head] - best) : total;
}

}  // namespace strop::cuda

#include "program/cache_size.h"

#include <algorithm>

#include "program/backend.h"
#include "weights/kv_codes.h"

namespace strop {
namespace {

CachePart cache_part(KvFormat format, int size) {
  if (!is_quantized(format) || size == 0) return {format, size, static_cast<std::size_t>(size) * kv_bits(format) / 8};
  return {format, size, sizeof(BF16) + kv_words(format, size) * sizeof(std::uint32_t)};
}

}  // namespace

CacheParts parts_of(const CacheLayout& cache) {
  const KvFormats& formats = cache.formats;
  const int rotated = 2 * cache.rope_pairs;
  const int first = rotated == 0 || formats.rope_keys == formats.nope_keys ? cache.head_size : rotated;
  return {cache_part(formats.values, cache.head_size),
          {cache_part(rotated == 0 ? formats.nope_keys : formats.rope_keys, first),
           cache_part(formats.nope_keys, cache.head_size - first)}};
}

std::size_t bytes_per_position(const CacheLayout& cache) { return parts_of(cache).head_bytes() * cache.heads; }

int pages_for(const CacheLayout& cache, int length) {
  // A run writes all its rows before the first of them reads its window.
  return ceil_div(cache.window == 0 ? length : std::min(length, cache.window + Backend::kMaxRows), kPagePositions);
}

std::size_t state_bytes(const Graph& graph) {
  std::size_t bytes = 0;
  for (const StateLayout& state : graph.states) bytes += state.bytes();
  return bytes;
}

}  // namespace strop

#include "models/cache_layout.h"

#include <algorithm>

namespace strop {

CacheLayout cache_layout(const KvPolicy& policy, const CacheShape& shape) {
  return {.formats = policy.formats(shape.window != 0),
          .heads = shape.heads,
          .head_size = shape.head_size,
          .window = shape.window,
          .rope_pairs = shape.rope_pairs,
          .unrotated = shape.unrotated};
}

std::string kv_name(const Graph& graph) {
  if (graph.caches.empty()) return "none";
  const auto formats = [&](bool sliding) {
    const auto found = std::ranges::find_if(graph.caches, [&](const CacheLayout& cache) {
      return cache.kind == CacheKind::kCausal && (cache.window != 0) == sliding;
    });
    return (found != graph.caches.end() ? *found : graph.caches.back()).formats;
  };
  return KvPolicy(formats(true), formats(false)).name();
}

}  // namespace strop

#pragma once

#include "program/graph.h"
#include "weights/kv_policy.h"

namespace strop {

struct CacheShape {
  int heads;  ///< KV heads
  int head_size;
  int window = 0;      ///< as in CacheLayout
  int rope_pairs = 0;  ///< likewise: 0 without RoPE, and usually head_size / 2
  int unrotated = 0;
};

/// A layer's cache, in the formats that the policy gives it. A layer with a window counts as sliding.
CacheLayout cache_layout(const KvPolicy& policy, const CacheShape& shape);

/// The setting of `--kv` that a graph's caches follow.
std::string kv_name(const Graph& graph);

}  // namespace strop

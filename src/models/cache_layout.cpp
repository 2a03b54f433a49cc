#include "models/cache_layout.h"

#include "base/error.h"

namespace strop {

CacheLayout cache_layout(const KvPolicy& policy, const CacheShape& shape) {
  const std::string name = policy.name();
  if (name != "f32" && name != "f16") fail("this build cannot hold a KV cache as {}; use f32 or f16", name);
  return cache_layout(name == "f32" ? WeightFormat::kF32 : WeightFormat::kF16, shape);
}

CacheLayout cache_layout(WeightFormat format, const CacheShape& shape) {
  return {format, shape.heads, shape.head_size, shape.window};
}

}  // namespace strop

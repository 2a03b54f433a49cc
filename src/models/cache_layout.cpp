#include "models/cache_layout.h"

namespace strop {

CacheLayout cache_layout(const KvPolicy& policy, const CacheShape& shape) {
  return {.formats = policy.formats(shape.window != 0),
          .heads = shape.heads,
          .head_size = shape.head_size,
          .window = shape.window,
          .rope_pairs = shape.rope_pairs};
}

}  // namespace strop

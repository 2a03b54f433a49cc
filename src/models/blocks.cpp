#include "models/blocks.h"

namespace strop {

ValueId cached_attention(Builder& builder, const std::string& name, AttentionInputs inputs, const CacheLayout& cache,
                         float scale) {
  if (inputs.angles != kAbsent) {
    inputs.queries = builder.rotate(name + ".rotated_queries", inputs.queries, inputs.angles);
    inputs.keys = builder.rotate(name + ".rotated_keys", inputs.keys, inputs.angles);
  }
  const CacheId id = builder.cache(cache);
  builder.write_cache(id, inputs.keys, inputs.values);
  return builder.attend(name, inputs.queries, id, scale);
}

}  // namespace strop

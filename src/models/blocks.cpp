#include "models/blocks.h"

#include <cmath>

#include "models/cache_layout.h"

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

CacheId add_cache(Builder& builder, const Policy& policy, const Dimensions& d, CacheKind kind, int rope_pairs) {
  CacheLayout layout =
      cache_layout(policy.kv(), {.heads = d.kv_heads, .head_size = d.head_size, .rope_pairs = rope_pairs});
  layout.kind = kind;
  return builder.cache(layout);
}

float attention_scale(int head_size) { return static_cast<float>(1 / std::sqrt(head_size)); }

std::vector<ValueId> stacked_linear(Builder& builder, WeightReader& weights, const std::string& module,
                                    std::initializer_list<const char*> parts, ValueId input, TensorClass kind,
                                    int columns, bool has_bias) {
  const std::vector<Affine> projections =
      weights.stacked_linear(module, parts, kind, columns, builder.width(input), has_bias);
  std::vector<ValueId> outputs;
  for (const char* part : parts) {
    outputs.push_back(builder.linear(module + "." + part, input, projections[outputs.size()]));
  }
  return outputs;
}

}  // namespace strop

#pragma once

#include <string>
#include <vector>

#include "models/model_graph.h"
#include "models/weight_reader.h"
#include "program/builder.h"

namespace strop {

struct AttentionInputs {
  ValueId queries;
  ValueId keys;
  ValueId values;
  ValueId angles = kAbsent;  ///< for RoPE
};

/// Rotates, caches and attends. The result is the input of the output projection.
ValueId cached_attention(Builder& builder, const std::string& name, AttentionInputs inputs, const CacheLayout& cache,
                         float scale);

/// The cache of a layer without a window.
CacheId add_cache(Builder& builder, const Policy& policy, const Dimensions& d, CacheKind kind, int rope_pairs = 0);

/// The usual one.
float attention_scale(int head_size);

/// The outputs, each `columns` wide, of an nn.Linear module that holds several projections one after another.
std::vector<ValueId> stacked_linear(Builder& builder, WeightReader& weights, const std::string& module,
                                    std::initializer_list<const char*> parts, ValueId input, TensorClass kind,
                                    int columns, bool has_bias);

}  // namespace strop

#pragma once

#include <string>

#include "models/model_graph.h"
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

}  // namespace strop

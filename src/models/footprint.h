#pragma once

#include <cstddef>

#include "models/model_graph.h"
#include "program/cost.h"

namespace strop {

/// What a model holds, in the formats that it was described with.
struct Footprint {
  std::size_t parameters = 0;
  std::size_t packed_bytes = 0;
  std::size_t kv_bytes_per_token = 0;
};
Footprint footprint(const ModelGraph& model);

/// KV cache bytes that a sequence of `positions` tokens takes, in whole pages. Sliding layers stop growing a
/// prefill chunk past their window. An encoder's source counts as equally long.
std::size_t kv_bytes(const ModelGraph& model, int positions);

/// The work of computing the logits that follow `rows` new tokens, the first at `position`. Work that the engine
/// skips is not counted.
Cost pass_cost(const ModelGraph& model, int position, int rows);

}  // namespace strop

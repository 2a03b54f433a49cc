#pragma once

#include <cstddef>
#include <vector>

#include "models/model_graph.h"
#include "program/cost.h"

namespace strop {

/// What a model holds, in the formats that it was described with.
struct Footprint {
  std::size_t parameters = 0;
  std::size_t packed_bytes = 0;  ///< in memory, so without the table of per-layer embeddings
  std::size_t kv_bytes_per_token = 0;
};
Footprint footprint(const ModelGraph& model);

/// A matrix, or the table of per-layer embeddings.
struct TensorFootprint {
  MatrixRole role;
  WeightFormat format;
  std::size_t parameters;
  std::size_t original_bytes;  ///< in the unquantised checkpoint
  std::size_t packed_bytes;
};
std::vector<TensorFootprint> tensor_footprints(const ModelGraph& model);

/// KV cache bytes that a sequence of `positions` tokens takes, in whole pages, with its recurrent state. Sliding layers
/// stop growing a prefill chunk past their window. An encoder's source counts as equally long.
std::size_t kv_bytes(const ModelGraph& model, int positions);

/// The work of computing the logits that follow `rows` new tokens, the first at `position`. Work that the engine
/// skips is not counted.
Cost pass_cost(const ModelGraph& model, int position, int rows);

}  // namespace strop

#pragma once

#include <span>

#include "embed/inputs.h"

namespace strop {

/// A vector for each input, or a reranker's score. Other users of the model get their turn between two passes.
Embeddings run_pooled(const Model& model, std::span<const PooledInput> inputs, int dimensions, const Poll& poll = {});

}  // namespace strop

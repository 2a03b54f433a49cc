#pragma once

#include <span>
#include <vector>

#include "program/graph.h"

namespace strop {

/// Folds norms, activations, gates and residuals into the matmuls beside them, and joins matmuls of one input.
/// Values in `outputs` survive.
void fuse(const Graph& graph, std::span<const ValueId> outputs, std::vector<Node>& nodes);

}  // namespace strop

#pragma once

#include <span>
#include <vector>

#include "program/graph.h"

namespace strop {

/// The one that writes a value, or null for a value on the main path.
const Detour* detour_of(const Graph& graph, ValueId value);

/// The graph's nodes, and those of each detour that writes one of `values`, right after the op that it stands beside.
std::vector<Node> nodes_with_detours(const Graph& graph, std::span<const ValueId> values);

}  // namespace strop

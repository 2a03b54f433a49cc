#pragma once

#include "models/model_graph.h"

namespace strop {

/// Gives a value to each tap that lies inside an op, and the graph the detour that computes it. The graph must be
/// whole, with its side paths.
void add_tap_detours(ModelGraph& model);

}  // namespace strop

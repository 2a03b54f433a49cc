#pragma once

#include <span>

#include "program/program.h"

namespace strop {

/// Fills a program's placements and arena size. Values that are alive at the same time never overlap.
void plan_memory(const Graph& graph, std::span<const ValueId> outputs, Program& program);

}  // namespace strop

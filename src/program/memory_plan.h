#pragma once

#include "program/program.h"

namespace strop {

/// Fills a program's placements and arena size. Values that are alive at the same time never overlap.
void plan_memory(const Graph& graph, const ProgramRequest& request, Program& program);

}  // namespace strop

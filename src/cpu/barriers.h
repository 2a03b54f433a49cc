#pragma once

#include <vector>

#include "program/program.h"

namespace strop::cpu {

/// For each node, whether the threads must meet before it. `own_rows` marks the nodes in which a thread touches only
/// its own share of the rows.
std::vector<bool> place_barriers(const Program& program, const std::vector<bool>& own_rows);

}  // namespace strop::cpu

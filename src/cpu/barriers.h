#pragma once

#include <vector>

#include "program/program.h"

namespace strop::cpu {

/// With one row, the ops that lead up to an attention are shared out by KV head, so that a thread can norm, rotate,
/// cache and attend without waiting for another. For those nodes and the attention this is the number of KV heads, else
/// 0.
std::vector<int> find_head_groups(const Graph& graph, const Program& program);

/// For each node, whether the threads must meet before it. `own_rows` marks the nodes in which a thread touches only
/// its own share of the rows. An attention with head groups meets the other threads by itself if it needs to.
std::vector<bool> place_barriers(const Program& program, const std::vector<bool>& own_rows,
                                 const std::vector<int>& head_groups);

}  // namespace strop::cpu

#include "cpu/barriers.h"

#include <algorithm>

#include "base/overlap.h"

namespace strop::cpu {
namespace {

bool share_memory(const Program& program, ValueId a, ValueId b) {
  const Placement& first = program.placements[a];
  const Placement& second = program.placements[b];
  return a == b || overlap({first.offset, first.size}, {second.offset, second.size});
}

// Whether one of two row-wise nodes may touch what another thread writes in the other.
bool row_nodes_conflict(const Program& program, const Node& a, const Node& b) {
  const bool only_last = a.rows == Rows::kLast && b.rows == Rows::kLast;
  if ((only_last ? program.max_last_rows : program.max_rows) == 1) return false;
  const auto writes_into = [&](const Node& writer, const std::vector<ValueId>& values) {
    for (const ValueId written : outputs_of(writer.op)) {
      for (const ValueId value : values) {
        // A value's rows keep their threads. Reused memory has other row boundaries.
        const bool same_owner = written == value && a.rows == b.rows;
        if (!same_owner && share_memory(program, written, value)) return true;
      }
    }
    return false;
  };
  return writes_into(a, inputs_of(b.op)) || writes_into(a, outputs_of(b.op)) || writes_into(b, inputs_of(a.op));
}

}  // namespace

// Matmuls and attention spread every row over all threads, and in a transformer each depends on the op before it.
// So only runs of row-wise nodes can go without barriers.
std::vector<bool> place_barriers(const Program& program, const std::vector<bool>& own_rows) {
  std::vector<bool> barriers(program.nodes.size());
  std::size_t run_start = 0;
  for (std::size_t i = 1; i < program.nodes.size(); ++i) {
    bool needed = !own_rows[i] || !own_rows[i - 1];
    for (std::size_t j = run_start; j < i && !needed; ++j) {
      needed = row_nodes_conflict(program, program.nodes[j], program.nodes[i]);
    }
    barriers[i] = needed;
    if (needed) run_start = i;
  }
  return barriers;
}

}  // namespace strop::cpu

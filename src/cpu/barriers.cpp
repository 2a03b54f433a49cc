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

bool works_head_by_head(const Graph& graph, const Op& op, const Attention& attention) {
  const CacheLayout& cache = graph.caches[attention.cache];
  if (const auto* write = std::get_if<CacheWrite>(&op)) return write->cache == attention.cache;
  const auto has_whole_heads = [&](ValueId value) {
    return graph.values[value].width % (cache.heads * cache.head_size) == 0;
  };
  if (const auto* rotate = std::get_if<Rotate>(&op)) return has_whole_heads(rotate->input);
  const auto* norm = std::get_if<Norm>(&op);
  return norm != nullptr && has_whole_heads(norm->input) &&
         std::ssize(graph.vectors[norm->parameters.gain]) == cache.head_size;
}

}  // namespace

std::vector<int> find_head_groups(const Graph& graph, const Program& program) {
  std::vector<int> groups(program.nodes.size());
  for (std::size_t last = 0; program.max_rows == 1 && last < groups.size(); ++last) {
    const auto* attention = std::get_if<Attention>(&program.nodes[last].op);
    for (std::size_t i = last;
         attention != nullptr && i > 0 && works_head_by_head(graph, program.nodes[i - 1].op, *attention); --i)
      groups[i - 1] = groups[last] = graph.caches[attention->cache].heads;
  }
  return groups;
}

// Matmuls and attention spread every row over all threads, and in a transformer each depends on the op before it.
// So only runs of row-wise nodes can go without barriers.
std::vector<bool> place_barriers(const Program& program, const std::vector<bool>& own_rows,
                                 const std::vector<int>& head_groups) {
  std::vector<bool> barriers(program.nodes.size());
  std::size_t run_start = 0;
  for (std::size_t i = 1; i < program.nodes.size(); ++i) {
    bool needed = !own_rows[i] || !own_rows[i - 1];
    for (std::size_t j = run_start; j < i && !needed; ++j) {
      needed = row_nodes_conflict(program, program.nodes[j], program.nodes[i]);
    }
    if (head_groups[i] != 0)
      needed = head_groups[i - 1] == 0 || std::holds_alternative<Attention>(program.nodes[i - 1].op);
    barriers[i] = needed;
    if (needed) run_start = i;
  }
  return barriers;
}

}  // namespace strop::cpu

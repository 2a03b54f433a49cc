#include "program/program.h"

#include <algorithm>

#include "program/fusion.h"
#include "program/memory_plan.h"

namespace strop {
namespace {

// Walks backwards and gives each op the rows that its readers need. Past the last cache write, a prompt needs only
// its last row, or nothing at all in the chunks before its last.
std::vector<Node> needed_nodes(const Graph& graph, const ProgramRequest& request) {
  std::vector<Rows> needed(graph.values.size(), Rows::kNone);
  // With a single row, "last" would only keep ops apart that could fuse.
  for (const ValueId output : request.outputs)
    needed[output] = request.max_rows == 1 ? Rows::kAll : request.output_rows;
  std::vector<Node> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    Rows rows = std::holds_alternative<CacheWrite>(node->op) ? Rows::kAll : Rows::kNone;
    for (const ValueId output : outputs_of(node->op)) rows = std::max(rows, needed[output]);
    if (rows == Rows::kNone) continue;
    for (const ValueId input : inputs_of(node->op)) needed[input] = std::max(needed[input], rows);
    nodes.push_back({node->op, node->label, rows});
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

}  // namespace

Program compile(const Graph& graph, const ProgramRequest& request) {
  Program program{.nodes = needed_nodes(graph, request), .max_rows = request.max_rows};
  if (request.fuse) fuse(graph, request.outputs, program.nodes);
  plan_memory(graph, request, program);
  return program;
}

}  // namespace strop

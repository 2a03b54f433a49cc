#include "program/program.h"

#include <algorithm>
#include <stdexcept>

#include "program/detours.h"
#include "program/fusion.h"
#include "program/memory_plan.h"

namespace strop {
namespace {

bool fills(Fill fill, CacheKind kind) {
  return (fill == Fill::kCausal && kind == CacheKind::kCausal) || (fill == Fill::kMemory && kind == CacheKind::kMemory);
}

void substitute(Node& node, Substitution matrices) {
  if (matrices.original == kAbsent || matrix_of(node.op) != matrices.original) return;
  auto* linear = std::get_if<Linear>(&node.op);
  (linear != nullptr ? linear->projections.front().main.matrix : std::get<Embed>(node.op).table) = matrices.substitute;
}

// With a single row, "last" would only keep ops apart that could fuse.
Rows output_rows_of(const ProgramRequest& request) { return request.max_rows == 1 ? Rows::kAll : request.output_rows; }

}  // namespace

// Walks backwards and gives each op the rows that its readers need. Past the last cache write, a prompt needs only
// its last row, or nothing at all in the chunks before its last.
std::vector<Node> needed_nodes(const Graph& graph, std::span<const Node> nodes, const ProgramRequest& request) {
  std::vector<Rows> needed(graph.values.size(), Rows::kNone);
  for (const ValueId output : request.outputs) needed[output] = output_rows_of(request);
  std::vector<bool> supplied(graph.values.size());
  for (const ValueId input : request.inputs) supplied[input] = true;
  std::vector<bool> awaits_write(graph.caches.size());
  std::vector<Node> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Rows rows = Rows::kNone;
    if (const auto* write = std::get_if<CacheWrite>(&node->op)) {
      if (awaits_write[write->cache] || fills(request.fill, graph.caches[write->cache].kind)) rows = Rows::kAll;
      awaits_write[write->cache] = false;
    }
    for (const ValueId output : outputs_of(node->op)) {
      if (!supplied[output]) rows = std::max(rows, needed[output]);
      supplied[output] = true;
    }
    if (state_of(node->op) != kAbsent && (rows != Rows::kNone || request.fill == Fill::kCausal)) rows = Rows::kAll;
    if (rows == Rows::kNone) continue;
    if (const CacheId cache = cache_read_by(node->op); cache != kAbsent) {
      // Memory comes from another program, run on other tokens.
      awaits_write[cache] = graph.caches[cache].kind != CacheKind::kMemory;
    }
    for (const ValueId input : inputs_of(node->op)) needed[input] = std::max(needed[input], rows);
    kept.push_back({node->op, node->label, rows, node->layer});
  }
  for (std::size_t id = 0; id < needed.size(); ++id) {
    if (needed[id] != Rows::kNone && !supplied[id]) throw std::logic_error(graph.values[id].name + " is not supplied");
  }
  std::reverse(kept.begin(), kept.end());
  return kept;
}

Program assemble(const Graph& graph, std::vector<Node> nodes, ProgramRequest request) {
  request.output_rows = output_rows_of(request);
  Program program{.nodes = std::move(nodes),
                  .max_rows = request.max_rows,
                  .max_last_rows = request.max_last_rows,
                  .gives_last_rows = request.output_rows == Rows::kLast && !request.outputs.empty()};
  for (Node& node : program.nodes) substitute(node, request.substitution);
  if (request.fuse) fuse(graph, request.outputs, program.nodes);
  plan_memory(graph, request, program);
  return program;
}

Program compile(const Graph& graph, const ProgramRequest& request) {
  std::vector<ValueId> named = request.outputs;
  named.insert(named.end(), request.inputs.begin(), request.inputs.end());
  return assemble(graph, needed_nodes(graph, nodes_with_detours(graph, named), request), request);
}

}  // namespace strop

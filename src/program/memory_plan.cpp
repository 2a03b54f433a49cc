#include "program/memory_plan.h"

#include <algorithm>
#include <map>

#include "base/buffer.h"

namespace strop {
namespace {

// Occupied ranges: offset to size.
using Ranges = std::map<std::size_t, std::size_t>;

std::size_t first_gap(const Ranges& occupied, std::size_t size) {
  std::size_t start = 0;
  for (const auto& [offset, length] : occupied) {
    if (offset - start >= size) break;
    start = offset + length;
  }
  return start;
}

}  // namespace

void plan_memory(const Graph& graph, const ProgramRequest& request, Program& program) {
  const std::vector<ValueId>& outputs = request.outputs;
  program.placements.assign(graph.values.size(), {});
  for (std::size_t i = 0; i < outputs.size(); ++i) program.placements[outputs[i]].output = static_cast<int>(i);
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    program.placements[request.inputs[i]] = {.rows = Rows::kAll, .input = static_cast<int>(i)};
  }
  for (ValueId id = 0; id < std::ssize(graph.values); ++id)
    program.placements[id].width = width_of(graph, id, request.keys);
  std::vector<int> unread(graph.values.size());
  for (const Node& node : program.nodes) {
    for (const ValueId input : inputs_of(node.op)) ++unread[input];
  }

  Ranges occupied;
  std::vector<std::size_t> finished;
  for (const Node& node : program.nodes) {
    // Between matmuls, threads may work on different columns of a single row without waiting for each other.
    if (program.max_rows > 1 || std::holds_alternative<Linear>(node.op)) {
      for (const std::size_t offset : finished) occupied.erase(offset);
      finished.clear();
    }
    for (const ValueId output : outputs_of(node.op)) {
      Placement& place = program.placements[output];
      place.rows = node.rows;
      const std::size_t rows = node.rows == Rows::kAll ? program.max_rows : program.max_last_rows;
      if (place.output != kAbsent && node.rows == request.output_rows) continue;
      place.size = round_up(rows * place.width, kCacheLine / sizeof(float));
      place.offset = first_gap(occupied, place.size);
      occupied[place.offset] = place.size;
      program.arena_size = std::max(program.arena_size, place.offset + place.size);
    }
    for (const ValueId input : inputs_of(node.op)) {
      const Placement& place = program.placements[input];
      if (--unread[input] == 0 && place.output == kAbsent && place.input == kAbsent) finished.push_back(place.offset);
    }
  }
}

}  // namespace strop

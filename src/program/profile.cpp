#include "program/profile.h"

#include <algorithm>

#include "program/cost.h"

namespace strop {
namespace {

Cost cost_in_run(const Graph& graph, const Node& node, std::span<const Segment> segments) {
  Cost by_sequence;
  int rows = 0;
  for (const Segment& segment : segments) {
    if (node.rows == Rows::kLast && segment.last_rows == 0) continue;
    by_sequence += cost_of(graph, node, segment.position, segment.rows, segment.memory_length, segment.last_rows);
    rows += segment.rows;
  }
  return !std::holds_alternative<Linear>(node.op) ? by_sequence : cost_of(graph, node, 0, rows, 0, rows);
}

}  // namespace

Profile::Entry& add_to_profile(Profile& profile, const Graph& graph, const Node& node,
                               std::span<const Segment> segments, double seconds) {
  auto entry = std::ranges::find(profile.entries, node.label, &Profile::Entry::label);
  if (entry == profile.entries.end()) entry = profile.entries.insert(entry, {node.label});
  const Cost cost = cost_in_run(graph, node, segments);
  entry->seconds += seconds;
  entry->calls += 1;
  entry->bytes += cost.bytes;
  entry->operations += cost.operations;
  return *entry;
}

}  // namespace strop

#include "program/detours.h"

#include <algorithm>
#include <map>

namespace strop {

const Detour* detour_of(const Graph& graph, ValueId value) {
  const auto found = std::ranges::lower_bound(graph.detours, value, {}, &Detour::rejoined);
  return found != graph.detours.end() && found->first_value <= value ? &*found : nullptr;
}

std::vector<Node> nodes_with_detours(const Graph& graph, std::span<const ValueId> values) {
  std::map<ValueId, const Detour*> taken;
  for (const ValueId value : values) {
    if (const Detour* detour = detour_of(graph, value)) taken[detour->replaced] = detour;
  }
  if (taken.empty()) return graph.nodes;
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    nodes.push_back(node);
    for (const ValueId output : outputs_of(node.op)) {
      if (const auto found = taken.find(output); found != taken.end())
        nodes.insert(nodes.end(), found->second->nodes.begin(), found->second->nodes.end());
    }
  }
  return nodes;
}

}  // namespace strop

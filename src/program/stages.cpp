#include "program/stages.h"

#include <algorithm>
#include <map>
#include <set>

#include "program/detours.h"

namespace strop {
namespace {

/// By value, the sites at which the host changes it.
using Pauses = std::map<ValueId, std::vector<int>>;

bool is_among(std::span<const ValueId> values, ValueId value) { return std::ranges::count(values, value) != 0; }

// In an unfused graph.
ValueId& only_output(Op& op) {
  const auto find = []<class TypedOp>(TypedOp& typed) -> ValueId* {
    if constexpr (std::is_same_v<TypedOp, Linear>) return &typed.projections.front().output;
    if constexpr (requires { typed.output; }) return &typed.output;
    return nullptr;
  };
  return *std::visit(find, op);
}

std::vector<Node>::iterator writer_of(std::vector<Node>& nodes, ValueId value) {
  return std::ranges::find_if(nodes, [&](const Node& node) { return is_among(outputs_of(node.op), value); });
}

// A site's op takes over the value, so that its readers need no change. The last site of a value comes first.
Pauses insert_sites(std::vector<Node>& nodes, std::vector<ValueId>& inputs, std::span<const EditSite> sites,
                    std::span<const SiteUse> uses) {
  Pauses pauses;
  std::map<ValueId, ValueId> renamed;
  std::map<ValueId, ValueId> detour_ends;
  for (const SiteUse& use : uses) {
    if (const EditSite& site = sites[use.site]; site.rejoined != kAbsent) detour_ends[site.value] = site.rejoined;
  }
  for (auto use = uses.rbegin(); use != uses.rend(); ++use) {
    const EditSite& site = sites[use->site];
    ValueId& result = renamed.try_emplace(site.value, site.value).first->second;
    if (use->pauses) pauses[result].insert(pauses[result].begin(), use->site);
    const auto supplied = std::ranges::find(inputs, result);
    // The host must not change the caller's own rows, so the op makes a copy of those.
    if (!use->has_op && supplied == inputs.end()) continue;
    if (supplied != inputs.end()) *supplied = site.before;
    auto place = writer_of(nodes, result);
    only_output(place->op) = site.before;
    if (detour_ends.contains(site.value)) place = std::max(place, writer_of(nodes, detour_ends[site.value]));
    const auto insert = [&](const Pointwise& op) {
      place = nodes.insert(place + 1, {.op = op, .label = "edit", .layer = place->layer});
    };
    if (site.rejoined != kAbsent) insert({.input = site.rejoined, .factor = site.taken, .output = site.addend});
    insert(use->has_op ? Pointwise{.input = site.before, .factor = site.keep, .addend = site.addend, .output = result}
                       : Pointwise{.input = site.before, .output = result});
    result = site.before;
  }
  return pauses;
}

// `later` are the nodes of the stages that follow.
Stage make_stage(const Graph& graph, ProgramRequest request, std::span<Node> nodes, std::span<const Node> later,
                 ValueId paused) {
  std::vector<bool> is_wanted(graph.values.size());
  for (const ValueId output : request.outputs) is_wanted[output] = true;
  for (const Node& node : later) {
    for (const ValueId input : inputs_of(node.op)) is_wanted[input] = true;
  }
  Stage stage{.paused = paused};
  std::vector<bool> is_known(graph.values.size());
  for (Node& node : nodes) {
    if (paused != kAbsent) node.rows = request.output_rows = Rows::kAll;
    for (const ValueId input : inputs_of(node.op)) {
      if (!is_known[input]) stage.inputs.push_back(input);
      is_known[input] = true;
    }
    for (const ValueId output : outputs_of(node.op)) {
      if (is_wanted[output]) stage.outputs.push_back(output);
      is_known[output] = true;
    }
  }
  request.inputs = stage.inputs;
  request.outputs = stage.outputs;
  stage.program = assemble(graph, {nodes.begin(), nodes.end()}, request);
  return stage;
}

}  // namespace

StagedProgram compile_stages(const Graph& graph, ProgramRequest request, std::span<const EditSite> sites,
                             std::span<const SiteUse> uses) {
  std::vector<ValueId> named = request.outputs;
  for (const SiteUse& use : uses) named.push_back(sites[use.site].value);
  std::vector<Node> nodes = nodes_with_detours(graph, named);
  const Pauses pauses = insert_sites(nodes, request.inputs, sites, uses);
  StagedProgram staged{.inputs = request.inputs};
  for (const SiteUse& use : uses) {
    const EditSite& site = sites[use.site];
    request.inputs.insert(request.inputs.end(), {site.keep, site.rejoined != kAbsent ? site.taken : site.addend});
  }
  nodes = needed_nodes(graph, nodes, request);

  for (std::span<Node> rest = nodes; !rest.empty();) {
    auto pause = pauses.end();
    std::size_t count = 0;
    while (count < rest.size() && pause == pauses.end()) {
      for (const ValueId output : outputs_of(rest[count++].op)) pause = pauses.find(output);
    }
    const bool has_pause = pause != pauses.end();
    staged.stages.push_back(
        make_stage(graph, request, rest.first(count), rest.subspan(count), has_pause ? pause->first : kAbsent));
    if (has_pause) staged.stages.back().pauses = pause->second;
    rest = rest.subspan(count);
  }
  std::set<ValueId> read_later;
  for (auto stage = staged.stages.rbegin(); stage != staged.stages.rend(); ++stage) {
    for (const ValueId value : stage->inputs) {
      if (read_later.insert(value).second) stage->last_reads.push_back(value);
    }
  }
  return staged;
}

}  // namespace strop

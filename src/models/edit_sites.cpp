#include "models/edit_sites.h"

#include <algorithm>
#include <tuple>

#include "program/builder.h"

namespace strop {
namespace {

auto key_of(const EditSite& site) { return std::tuple(site.value, site.order, site.rejoined); }

// A router's two taps are copies of parts of its result, which the experts read whole.
const Slice* router_part(const Graph& graph, const Tap& tap) {
  if (tap.name.find("hook_expert_") == std::string::npos) return nullptr;
  for (const Node& node : graph.nodes) {
    if (const auto* slice = std::get_if<Slice>(&node.op); slice != nullptr && slice->output == tap.value) return slice;
  }
  return nullptr;
}

EditSite own_site(const Graph& graph, const Tap& tap) {
  const Slice* part = router_part(graph, tap);
  return {.value = part != nullptr ? part->input : tap.value,
          .order = tap.name.ends_with("hook_resid_pre") ? EditSite::Order::kBlockInput : EditSite::Order::kOutput};
}

EditSite rejoin_site(const Tap& tap) {
  return {.value = tap.replaced, .order = EditSite::Order::kRejoin, .rejoined = tap.rejoined};
}

int index_of(std::span<const EditSite> sites, const EditSite& site) {
  return static_cast<int>(std::ranges::lower_bound(sites, key_of(site), {}, key_of) - sites.begin());
}

}  // namespace

void add_edit_sites(ModelGraph& model) {
  std::vector<EditSite>& sites = model.edit_sites;
  for (const Tap& tap : model.taps) {
    sites.push_back(own_site(model.graph, tap));
    if (tap.rejoined != kAbsent) sites.push_back(rejoin_site(tap));
  }
  std::ranges::sort(sites, {}, key_of);
  const auto same = [](const EditSite& a, const EditSite& b) { return key_of(a) == key_of(b); };
  sites.erase(std::unique(sites.begin(), sites.end(), same), sites.end());
  Builder b(model.graph);
  for (EditSite& site : sites) {
    for (ValueId* spare : {&site.before, &site.keep, &site.addend}) *spare = b.input("edit", b.width(site.value));
    if (site.rejoined != kAbsent) site.taken = b.input("edit", b.width(site.value));
  }
}

EditTarget edit_target(const ModelGraph& model, const Tap& tap) {
  EditTarget target{.site = index_of(model.edit_sites, own_site(model.graph, tap))};
  if (tap.rejoined != kAbsent) target.rejoin_site = index_of(model.edit_sites, rejoin_site(tap));
  if (const Slice* part = router_part(model.graph, tap)) target.first_column = part->first;
  if (tap.name.ends_with("hook_expert_indices")) target.experts = model.dimensions.experts;
  return target;
}

}  // namespace strop

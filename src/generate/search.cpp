#include "generate/search.h"

#include <algorithm>
#include <numeric>

#include "generate/in_order.h"
#include "generate/model_state.h"

namespace strop {

std::vector<SearchResult> search(const Model& model, const SearchSettings& settings,
                                 std::span<const SearchRequest> requests, const Poll& poll) {
  Model::State& state = model.state();
  const ModelGraph& graph = state.encoder_decoder();
  const auto shared = std::make_shared<const SearchSettings>(settings);
  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t index) { return requests[index].source.size(); });

  InOrder<Ticket<Beams>> searches(requests.size(), [&](std::size_t rank) {
    auto beams = std::make_shared<Beams>(graph, shared, requests[order[rank]]);
    beams->is_bulk = rank != 0;
    if (state.drafting.enabled && settings.beams == 1)
      beams->drafter.emplace(state.drafting, graph.dimensions, beams->own.source);
    return Ticket(state.scheduler, std::move(beams));
  });
  std::vector<SearchResult> results(requests.size());
  for (const std::size_t index : order) results[index] = searches.take().finish(poll).result();
  return results;
}

}  // namespace strop

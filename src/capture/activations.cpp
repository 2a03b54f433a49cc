#include <algorithm>

#include "base/error.h"
#include "capture/tap_names.h"
#include "generate/model_state.h"
#include "runtime/forward.h"
#include "strop/capture.h"

namespace strop {
namespace {

// Fills the results of the taps that are in `stack`.
void run_stack(Session& session, Stack stack, std::span<const Tap> taps, const ModelInput& input,
               std::span<TapValues> results, const Poll& poll) {
  // Two names may share a value, as a block's output and the next one's input do.
  std::vector<ValueId> values;
  for (const Tap& tap : taps) {
    if (tap.stack == stack && std::ranges::count(values, tap.value) == 0) values.push_back(tap.value);
  }
  if (values.empty()) return;
  std::vector<std::vector<float>> computed = compute_values(session, stack, input, values, poll);
  for (std::size_t i = 0; i < taps.size(); ++i) {
    if (taps[i].stack != stack) continue;
    std::vector<float>& rows = computed[std::ranges::find(values, taps[i].value) - values.begin()];
    const bool is_named_again = std::ranges::count(taps.subspan(i + 1), taps[i].value, &Tap::value) != 0;
    const std::size_t width = rows.size() / input.tokens.size();
    results[i] = {taps[i].name, input.tokens.size(), width, is_named_again ? std::vector(rows) : std::move(rows)};
    if (!all_finite(results[i].values)) {
      fail("{} holds NaN or infinity. The checkpoint may be damaged, or its keys may need the KV format f32",
           taps[i].name);
    }
  }
}

}  // namespace

std::vector<std::string> tap_names(const Model& model) {
  std::vector<std::string> names;
  for (const Tap& tap : model.state().graph().taps) {
    if (!tap.alias) names.push_back(tap.name);
  }
  return names;
}

std::vector<TapValues> activations(const Model& model, std::span<const TokenId> ids, std::span<const std::string> taps,
                                   std::span<const TokenId> decoder_ids, const Poll& poll) {
  Model::State& state = model.state();
  const std::vector<Tap> chosen = resolve_taps(state.graph(), taps);
  std::vector<TapValues> results(chosen.size());
  const bool has_encoder = state.graph().encoder.has_value();
  if (!has_encoder && !decoder_ids.empty())
    fail("decoder_ids are for encoder-decoder models, and this one has no encoder. Leave them out");
  has_encoder ? check_source(state.graph(), ids) : check_tokens(state.graph(), ids);
  if (const auto tap = std::ranges::find(chosen, Stack::kDecoder, &Tap::stack);
      tap != chosen.end() && decoder_ids.empty())
    fail("{} is in the decoder. Give decoder_ids, beginning with the decoder's start token", tap->name);
  const auto compute = [&] {
    run_stack(state.session, Stack::kDecoder, chosen, {.tokens = decoder_ids, .source = ids}, results, poll);
    run_stack(state.session, has_encoder ? Stack::kEncoder : Stack::kOnly, chosen, {ids}, results, poll);
  };
  state.scheduler.run_alone(std::max(ids.size(), decoder_ids.size()), compute, poll);
  return results;
}

}  // namespace strop

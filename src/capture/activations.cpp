#include <algorithm>
#include <deque>
#include <limits>

#include "base/error.h"
#include "generate/model_state.h"
#include "models/tap_names.h"
#include "runtime/forward.h"
#include "strop/capture.h"

namespace strop {
namespace {

using BatchValues = std::vector<std::vector<TapValues>>;

void require_numbers(const Tap& tap, std::span<const float> values) {
  // A score is minus infinity for a key that its query does not see.
  const auto is_score = [](float value) { return value < std::numeric_limits<float>::infinity(); };
  if (tap.part == TapPart::kScores ? std::ranges::all_of(values, is_score) : all_finite(values)) return;
  fail(
      "{} holds NaN or infinity. The checkpoint may be damaged, an edit may be too large, or the keys may need the KV "
      "format f32",
      tap.name);
}

// Fills the results of the taps that are in `stack`.
void run_stack(Session& session, Stack stack, std::span<const Tap> taps, std::span<const ModelInput> inputs,
               BatchValues& results, const Poll& poll) {
  // Two names may share a value, as a block's output and the next one's input do.
  std::vector<ValueId> values;
  for (const Tap& tap : taps) {
    if (tap.stack == stack && std::ranges::count(values, tap.value) == 0) values.push_back(tap.value);
  }
  if (values.empty()) return;
  std::vector<ComputedValues> computed = compute_batch(session, stack, inputs, values, poll);
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const Tap& tap = taps[i];
    if (tap.stack != stack) continue;
    const auto index = std::ranges::find(values, tap.value) - values.begin();
    const bool is_named_again = std::ranges::count(taps.subspan(i + 1), tap.value, &Tap::value) != 0;
    const std::size_t heads = session.model().graph.values[tap.value].per_key ? tap.heads : 0;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      std::vector<float>& floats = computed[input][index];
      require_numbers(tap, floats);
      const std::size_t rows = inputs[input].tokens.size();
      results[input][i] = {.name = tap.name,
                           .rows = rows,
                           .width = floats.size() / rows / std::max<std::size_t>(heads, 1),
                           .heads = heads,
                           .values = is_named_again ? std::vector(floats) : std::move(floats)};
    }
  }
}

void check_input(const ModelGraph& model, std::span<const Tap> taps, std::span<const TokenId> ids,
                 std::span<const TokenId> decoder_ids) {
  if (!model.encoder && !decoder_ids.empty())
    fail("decoder_ids are for encoder-decoder models, and this one has no encoder. Leave them out");
  model.encoder ? check_source(model, ids) : check_tokens(model, ids);
  const auto tap = std::ranges::find(taps, Stack::kDecoder, &Tap::stack);
  if (tap == taps.end()) return;
  if (decoder_ids.empty())
    fail("{} is in the decoder. Give decoder_ids, beginning with the decoder's start token", tap->name);
  check_tokens(model, decoder_ids);
}

}  // namespace

std::vector<std::string> tap_names(const Model& model) {
  std::vector<std::string> names;
  for (const Tap& tap : model.state().graph().taps) {
    if (!tap.alias) names.push_back(tap.name);
  }
  return names;
}

int tap_heads(const Model& model, const std::string& tap) {
  return resolve_taps(model.state().graph(), {&tap, 1}).front().heads;
}

std::vector<TapValues> activations(const Model& model, std::span<const TokenId> ids, std::span<const std::string> taps,
                                   std::span<const TokenId> decoder_ids, const Poll& poll,
                                   std::span<const Edit> edits) {
  const std::vector<TokenId> source(ids.begin(), ids.end());
  const std::vector<TokenId> target(decoder_ids.begin(), decoder_ids.end());
  const std::vector<Edit> own(edits.begin(), edits.end());
  return std::move(activations_batch(model, {&source, 1}, taps, {&target, 1}, poll, {&own, 1}).front());
}

BatchValues activations_batch(const Model& model, std::span<const std::vector<TokenId>> ids,
                              std::span<const std::string> taps, std::span<const std::vector<TokenId>> decoder_ids,
                              const Poll& poll, std::span<const std::vector<Edit>> edits) {
  Model::State& state = model.state();
  std::vector<Tap> chosen = resolve_taps(state.graph(), taps);
  if (ids.empty()) fail("the batch is empty; give at least one input");
  if (!decoder_ids.empty() && decoder_ids.size() != ids.size())
    fail("the batch has {} inputs, but decoder_ids has {}. Give one for each", ids.size(), decoder_ids.size());
  if (edits.size() > 1 && edits.size() != ids.size())
    fail("the batch has {} inputs, but there are {} lists of edits. Give one for each", ids.size(), edits.size());
  std::deque<BoundEdits> bound;
  std::vector<ModelInput> inputs;
  std::vector<ModelInput> targets;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::span<const TokenId> target = decoder_ids.empty() ? std::span<const TokenId>() : decoder_ids[i];
    try {
      check_input(state.graph(), chosen, ids[i], target);
      const EditedInput lengths{.tokens = static_cast<int>(state.graph().encoder ? target.size() : ids[i].size()),
                                .source_tokens = static_cast<int>(ids[i].size())};
      bound.emplace_back(state.graph(), edits.empty() ? std::span<const Edit>() : edits[i % edits.size()], lengths);
    } catch (const Error& error) {
      if (ids.size() == 1) throw;
      fail("input {} of the batch: {}", i, error.what());
    }
    for (Tap& tap : chosen) tap.value = bound.back().observed(state.graph(), tap);
    inputs.push_back({.tokens = ids[i], .edits = &bound.back()});
    targets.push_back({.tokens = target, .source = ids[i], .edits = &bound.back()});
    longest = std::max({longest, ids[i].size(), target.size()});
  }
  BatchValues results(ids.size(), std::vector<TapValues>(chosen.size()));
  const auto compute = [&] {
    run_stack(state.session, Stack::kDecoder, chosen, targets, results, poll);
    run_stack(state.session, state.graph().encoder ? Stack::kEncoder : Stack::kOnly, chosen, inputs, results, poll);
  };
  state.scheduler.run_alone(longest, compute, poll);
  return results;
}

int residual_width(const Model& model) { return model.state().graph().dimensions.width; }

void unembed(const Model& model, std::span<const float> rows, std::span<float> out, const Poll& poll) {
  Model::State& state = model.state();
  require_logits(state.graph());
  const std::size_t width = residual_width(model);
  if (rows.size() % width != 0) fail("{} floats are not whole rows of the model's width, {}", rows.size(), width);
  if (const std::size_t count = rows.size() / width; out.size() != count * model.vocab_size())
    fail("the logits of {} rows take {} floats, but the output has {}", count, count * model.vocab_size(), out.size());
  if (!all_finite(rows)) fail("the rows to unembed hold NaN or infinity");
  state.scheduler.run_alone(
      0, [&] { unembed_rows(state.session, rows, out, poll); }, poll);
  if (!all_finite(out)) fail("the logits hold NaN or infinity. The rows may be too large, or the checkpoint damaged");
}

}  // namespace strop

#include <algorithm>

#include "base/error.h"
#include "generate/model_state.h"
#include "runtime/variant_runner.h"
#include "strop/patch.h"

namespace strop {
namespace {

std::vector<int> wanted_positions(std::span<const int> given, int length) {
  if (given.empty()) fail("no position's logits are asked for. Name one, such as -1 for the last");
  std::vector<int> positions;
  for (const int position : given) {
    if (position < -length || position >= length)
      fail("the logits of position {} are asked for, but the input has {} tokens", position, length);
    positions.push_back(position < 0 ? position + length : position);
  }
  return positions;
}

std::vector<BoundEdits> bind_variants(const ModelGraph& model, const ModelInput& input, const PatchSweep& sweep) {
  const EditedInput lengths{.tokens = static_cast<int>(input.tokens.size()),
                            .source_tokens = static_cast<int>(input.source.size())};
  std::vector<BoundEdits> variants;
  try {
    for (const std::vector<Edit>& edits : sweep.variants) variants.emplace_back(model, edits, lengths);
  } catch (const Error& error) {
    fail("variant {} of {}: {}", variants.size() + 1, sweep.variants.size(), error.what());
  }
  return variants;
}

}  // namespace

void patch_sweep(const Model& model, std::span<const TokenId> ids, const PatchSweep& sweep, std::span<float> out,
                 const Poll& poll) {
  Model::State& state = model.state();
  const ModelGraph& graph = state.graph();
  require_logits(graph);
  if (graph.encoder && sweep.decoder_ids.empty())
    fail("the logits of an encoder-decoder model need decoder_ids besides the source's ids");
  if (!graph.encoder && !sweep.decoder_ids.empty())
    fail("decoder_ids are for encoder-decoder models, and this one is decoder-only. Leave them out");
  if (graph.encoder) check_source(graph, ids);
  ModelInput input = graph.encoder ? ModelInput{.tokens = sweep.decoder_ids, .source = ids} : ModelInput{ids};
  check_tokens(graph, input.tokens);
  const int vocab_size = graph.dimensions.vocab_size;
  for (const TokenId id : sweep.tokens) {
    if (id < 0 || id >= vocab_size) fail("token id {} is outside the vocabulary of {} tokens", id, vocab_size);
  }
  const std::vector<int> positions = wanted_positions(sweep.positions, static_cast<int>(input.tokens.size()));
  const std::vector<BoundEdits> variants = bind_variants(graph, input, sweep);
  const std::size_t columns = sweep.tokens.empty() ? vocab_size : sweep.tokens.size();
  if (const std::size_t size = variants.size() * positions.size() * columns; out.size() != size)
    fail("the sweep's logits take {} floats, but the output has {}", size, out.size());
  if (variants.empty()) return;

  const auto keep = [&](std::size_t variant, int position, std::span<const float> logits) {
    for (std::size_t index = 0; index < positions.size(); ++index) {
      if (positions[index] != position) continue;
      float* row = out.data() + (variant * positions.size() + index) * columns;
      if (sweep.tokens.empty()) std::ranges::copy(logits, row);
      std::ranges::transform(sweep.tokens, row, [&](TokenId id) { return logits[id]; });
    }
  };
  const auto [first, last] = std::ranges::minmax(positions);
  input.tokens = input.tokens.first(last + 1);
  const auto run = [&, first_wanted = first] {
    run_variants(state.session, input, variants, first_wanted, keep, poll);
  };
  state.scheduler.run_alone(std::max(input.tokens.size(), input.source.size()), run, poll);
}

}  // namespace strop

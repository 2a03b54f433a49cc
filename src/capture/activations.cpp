#include <algorithm>

#include "base/error.h"
#include "capture/tap_names.h"
#include "capture/tap_program.h"
#include "cpu/kernels.h"
#include "generate/model_state.h"
#include "strop/capture.h"

namespace strop {
namespace {

// Fills the results of the taps that are in `stack`.
void run_stack(Decoder& decoder, Stack stack, std::span<const Tap> all_taps, std::span<const TokenId> ids,
               int memory_length, std::span<TapValues> all_results, const Poll& poll) {
  std::vector<Tap> taps;
  std::vector<TapValues*> results;
  for (std::size_t i = 0; i < all_taps.size(); ++i) {
    if (all_taps[i].stack != stack) continue;
    taps.push_back(all_taps[i]);
    results.push_back(&all_results[i]);
  }
  if (taps.empty()) return;
  const int length = static_cast<int>(ids.size());
  TapProgram program(decoder, taps, std::min(length, rows_of_a_run(stack, length)));
  std::vector<float*> outputs(program.widths().size());
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const std::size_t width = program.widths()[program.output_of()[i]];
    *results[i] = {taps[i].name, ids.size(), width, std::vector<float>(ids.size() * width)};
    outputs[program.output_of()[i]] = results[i]->values.data();
  }
  std::vector<float*> rows = outputs;
  for (int first = 0; first < length; first += program.max_rows()) {
    const Segment segment{
        .rows = std::min(length - first, program.max_rows()), .position = first, .memory_length = memory_length};
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = outputs[i] + first * program.widths()[i];
    program.run(ids.subspan(first, segment.rows), {&segment, 1}, rows, poll);
  }
  for (std::size_t i = 0; i < taps.size(); ++i) {
    std::vector<float>& values = results[i]->values;
    const float* computed = outputs[program.output_of()[i]];
    if (computed != values.data()) std::copy_n(computed, values.size(), values.data());
    if (!cpu::kernels().all_finite(values.data(), values.size())) {
      fail("{} holds NaN or infinity. The checkpoint may be damaged, or its keys may need the KV format f32",
           taps[i].name);
    }
  }
}

}  // namespace

std::vector<std::string> tap_names(const Model& model) {
  std::vector<std::string> names;
  for (const Tap& tap : model.state().decoder.model().taps) {
    if (!tap.alias) names.push_back(tap.name);
  }
  return names;
}

std::vector<TapValues> activations(const Model& model, std::span<const TokenId> ids, std::span<const std::string> taps,
                                   std::span<const TokenId> decoder_ids, const Poll& poll) {
  Model::State& state = model.state();
  const std::vector<Tap> chosen = resolve_taps(state.decoder.model(), taps);
  std::vector<TapValues> results(chosen.size());
  const auto turn = state.take_turn(poll);
  if (!state.seq2seq) {
    if (!decoder_ids.empty())
      fail("decoder_ids are for encoder-decoder models, and this one has no encoder. Leave them out");
    state.decoder.check(ids);
    run_stack(state.decoder, Stack::kOnly, chosen, ids, 0, results, poll);
    return results;
  }
  state.seq2seq->check(ids);
  if (const auto tap = std::ranges::find(chosen, Stack::kDecoder, &Tap::stack); tap != chosen.end()) {
    if (decoder_ids.empty())
      fail("{} is in the decoder. Give decoder_ids, beginning with the decoder's start token", tap->name);
    state.decoder.check(decoder_ids);
    const Segment source{static_cast<int>(ids.size()), 0};
    state.seq2seq->encode(ids, {&source, 1}, poll);
    run_stack(state.decoder, Stack::kDecoder, chosen, decoder_ids, state.seq2seq->memory_length(ids), results, poll);
  }
  run_stack(state.decoder, Stack::kEncoder, chosen, ids, 0, results, poll);
  return results;
}

}  // namespace strop

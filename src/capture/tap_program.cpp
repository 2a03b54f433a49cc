#include "capture/tap_program.h"

#include <algorithm>

namespace strop {

int rows_of_a_run(Stack stack, int longest) {
  return stack == Stack::kEncoder ? std::max(longest, Backend::kMaxRows) : Backend::kMaxRows;
}

TapProgram::TapProgram(Decoder& decoder, std::span<const Tap> taps, int max_rows)
    : max_rows_(max_rows), decoder_(decoder) {
  const ModelGraph& model = decoder.model();
  ProgramRequest request{.max_rows = max_rows, .output_rows = Rows::kAll, .fill = Fill::kNone};
  request.inputs = decoder.inputs().values();
  for (const Tap& tap : taps) {
    output_of_.push_back(std::ranges::find(request.outputs, tap.value) - request.outputs.begin());
    if (output_of_.back() < request.outputs.size()) continue;
    request.outputs.push_back(tap.value);
    widths_.push_back(model.graph.values[tap.value].width);
  }
  decoder.reset();
  executable_ = decoder.backend().prepare(compile(model.graph, request));
}

void TapProgram::run(std::span<const TokenId> tokens, std::span<const Segment> segments,
                     std::span<float* const> outputs, const Poll& poll) {
  executable_->run({.tokens = tokens,
                    .outputs = outputs,
                    .profile = decoder_.profile(),
                    .poll = &poll,
                    .segments = segments,
                    .inputs = decoder_.inputs().fetch(tokens)});
  decoder_.model().files.require_unchanged();
}

}  // namespace strop

#include "capture/tap_runner.h"

#include <algorithm>

namespace strop {

int rows_of_a_run(const ModelGraph& model, Stack stack, int longest) {
  return stack == Stack::kEncoder || model.encoder_only ? std::max(longest, Backend::kMaxRows) : Backend::kMaxRows;
}

TapRunner::TapRunner(Session& session, std::span<const Tap> taps, int max_rows, const BoundEdits* edits)
    : max_rows_(max_rows), session_(session), edits_(edits) {
  for (const Tap& tap : taps) {
    output_of_.push_back(std::ranges::find(values_, tap.value) - values_.begin());
    if (output_of_.back() < values_.size()) continue;
    values_.push_back(tap.value);
    widths_.push_back(session.model().graph.values[tap.value].width);
  }
}

void TapRunner::run(std::span<const TokenId> tokens, std::span<const Segment> segments, std::span<float* const> outputs,
                    const Poll& poll) {
  std::vector<Sequence> windows(segments.size());
  last_window_.truncate(segments.front().position);
  windows.front() = std::move(last_window_);
  std::vector<Feed> feeds;
  for (const Segment& segment : segments) {
    feeds.push_back({.sequence = &windows[feeds.size()],
                     .tokens = tokens.first(segment.rows),
                     .last_rows = segment.rows,
                     .edits = edits_});
    tokens = tokens.subspan(segment.rows);
  }
  session_.run({.feeds = feeds, .outputs = values_, .results = outputs, .fill = Fill::kNone}, poll);
  last_window_ = std::move(windows.back());
}

}  // namespace strop

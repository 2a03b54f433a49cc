#pragma once

#include <span>
#include <vector>

#include "runtime/session.h"

namespace strop {

/// The rows of a run, for windows of at most `longest` tokens. An encoder takes each window whole.
int rows_of_a_run(const ModelGraph& model, Stack stack, int longest);

/// Runs batches of windows as far as some taps of one stack need. Its outputs are their values, each once.
class TapRunner {
 public:
  /// `edits`, if there are any, must outlive it.
  TapRunner(Session& session, std::span<const Tap> taps, int max_rows, const BoundEdits* edits = nullptr);

  int max_rows() const { return max_rows_; }
  /// By output.
  const std::vector<std::size_t>& widths() const { return widths_; }
  /// By tap. Two names may share a value, as a block's output and the next one's input do.
  const std::vector<std::size_t>& output_of() const { return output_of_; }

  /// Each segment is a window, or a part of one. Only the first may continue the last of the run before.
  void run(std::span<const TokenId> tokens, std::span<const Segment> segments, std::span<float* const> outputs,
           const Poll& poll);

 private:
  int max_rows_;
  std::vector<std::size_t> widths_;
  std::vector<std::size_t> output_of_;
  std::vector<ValueId> values_;
  Session& session_;
  const BoundEdits* edits_;
  Sequence last_window_;
};

}  // namespace strop

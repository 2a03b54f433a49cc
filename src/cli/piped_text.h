#pragma once

#include <string>

namespace strop::cli {

/// The text on standard input of a command whose prompt is an argument. A pipe that is merely open cannot be told from
/// one whose writer is slow, so the wait for its first byte is short, and text that comes later is an error.
class PipedText {
 public:
  /// The wait starts now, so that loading a model is part of it. If `is_promised` it has no end.
  explicit PipedText(bool is_promised);

  /// The piped text, a blank line and the prompt; only the prompt if no text came.
  std::string before(const std::string& prompt);
  /// Throws Error if text has come since before() gave up on it.
  void refuse_late_text() const;

 private:
  bool has_come() const;

  bool is_promised_;
  double deadline_;
  bool gave_up_ = false;
};

}  // namespace strop::cli

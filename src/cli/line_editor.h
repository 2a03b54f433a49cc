#pragma once

#include <memory>
#include <optional>
#include <string>

namespace strop::cli {

/// Reads from the terminal on standard input, with libedit's keys. Its history stays in memory.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  /// What was entered, which has several lines if they were pasted. Nothing at the end of input. Throws Interrupted for
  /// a caught signal.
  std::optional<std::string> read(const std::string& prompt);
  void remember(const std::string& entry);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace strop::cli

#pragma once

#include <mutex>
#include <string_view>

namespace strop {

/// Whoever draws on the terminal's last line holds the mutex.
struct StatusLine {
  std::mutex mutex;
  bool has_bar = false;
};
StatusLine& status_line();

/// A bar on standard error that is erased at the end. It shows nothing unless that is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  /// `done` is from 0 to 1.
  void show(double done, std::string_view label);
  /// Call it before writing anything else.
  void erase();

 private:
  bool on_terminal_;
  bool visible_ = false;
};

}  // namespace strop

#pragma once

#include <condition_variable>
#include <string>
#include <string_view>
#include <thread>

namespace strop::cli {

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

/// While it lives, it shows at the terminal's cursor that work of unknown length goes on. It appears only after a
/// moment, leaves no trace, and gives way to a bar or a download. Write nothing else meanwhile.
class Spinner {
 public:
  explicit Spinner(std::string label);
  Spinner(const Spinner&) = delete;
  Spinner& operator=(const Spinner&) = delete;
  ~Spinner();

 private:
  void spin(const std::string& label);

  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread thread_;
};

}  // namespace strop::cli

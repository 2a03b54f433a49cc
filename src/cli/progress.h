#pragma once

#include <condition_variable>
#include <string>
#include <thread>

#include "base/progress_bar.h"

namespace strop::cli {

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

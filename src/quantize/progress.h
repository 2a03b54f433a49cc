#pragma once

#include <functional>
#include <string_view>

#include "strop/poll.h"

namespace strop::shrink {

/// Hears which phase is running, and what share of it is done. It may throw to stop the work.
/// The phase has no name while the model is being found.
using Progress = std::function<void(std::string_view phase, double done)>;

/// Counts one phase's work.
class Phase {
 public:
  Phase(const Progress& progress, std::string_view name, double total)
      : progress_(progress), name_(name), total_(total) {
    advance(0);
  }
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;

  void advance(double work) {
    done_ += work;
    if (progress_) progress_(name_, total_ > 0 ? done_ / total_ : 0);
  }
  /// Reports without advancing.
  const Poll& poll() const { return poll_; }

 private:
  const Progress& progress_;
  std::string_view name_;
  double total_;
  double done_ = 0;
  Poll poll_ = [this] { advance(0); };
};

}  // namespace strop::shrink

#pragma once

#include <functional>
#include <string_view>

#include "strop/poll.h"

namespace strop {

/// Hears what share of some work is done, from 0 to 1, and a label for the part that is running. It may be empty, and
/// it may throw to stop the work.
using Progress = std::function<void(double done, std::string_view label)>;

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
    if (progress_) progress_(total_ > 0 ? done_ / total_ : 0, name_);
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

}  // namespace strop

#pragma once

#include <cstddef>
#include <utility>

#include "strop/poll.h"

namespace strop {

/// Calls a Poll every few milliseconds from loops whose steps are far too small to call it at each.
class Pacer {
 public:
  explicit Pacer(Poll poll = {}) : poll_(std::move(poll)) {}

  /// A step is about the work of one byte.
  void advance(std::size_t steps = 1) {
    steps_ += steps;
    if (steps_ < kStepsPerPoll) return;
    steps_ = 0;
    if (poll_) poll_();
  }

 private:
  static constexpr std::size_t kStepsPerPoll = 1U << 15;

  Poll poll_;
  std::size_t steps_ = 0;
};

}  // namespace strop

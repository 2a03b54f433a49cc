#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <variant>

#include "strop/error.h"

namespace strop {

/// Many jobs whose results are wanted in order. It starts them well ahead, so that the scheduler always has enough to
/// share a pass, and holds only a bounded number.
template <class Job>
class InOrder {
 public:
  InOrder(std::size_t count, std::function<Job(std::size_t index)> start) : count_(count), start_(std::move(start)) {}

  /// The next of the jobs. An Error from starting one is thrown here, in its turn.
  Job take() {
    constexpr std::size_t kAhead = 1024;
    for (; started_ < count_ && jobs_.size() < kAhead; ++started_) {
      try {
        jobs_.emplace_back(start_(started_));
      } catch (const Error&) {
        jobs_.emplace_back(std::current_exception());
      }
    }
    std::variant<Job, std::exception_ptr> first = std::move(jobs_.front());
    jobs_.pop_front();
    if (first.index() == 1) std::rethrow_exception(std::get<1>(first));
    return std::get<0>(std::move(first));
  }

 private:
  std::size_t count_;
  std::function<Job(std::size_t)> start_;
  std::size_t started_ = 0;
  std::deque<std::variant<Job, std::exception_ptr>> jobs_;
};

}  // namespace strop

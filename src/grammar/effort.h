#pragma once

#include <cstddef>

#include "strop/error.h"

namespace strop {

/// Schemas and regular expressions are untrusted, and a short one can stand for a huge automaton. Whatever builds one
/// charges its work here, so that time and memory are bounded together.
class Effort {
 public:
  static constexpr std::size_t kMostSteps = 20'000'000;

  void spend(std::size_t steps) {
    if (steps > left_) throw Exhausted();
    left_ -= steps;
  }

  struct Exhausted : Error {
    Exhausted()
        : Error(
              "the schema or regular expression is too complex to enforce. Use smaller counts of repetitions, simpler "
              "patterns or fewer unions") {}
  };

 private:
  std::size_t left_ = kMostSteps;
};

}  // namespace strop

#pragma once

#include <string>
#include <vector>

#include "grammar/language.h"

namespace strop {

struct NumberBound {
  std::string spelling;  ///< as in JSON
  double value = 0;
  bool is_lower = true;
  bool is_exclusive = false;

  bool admits(double number) const { return number == value ? !is_exclusive : (number > value) == is_lower; }
};

struct NumberRules {
  static constexpr int kMostDivisor = 1000;

  bool is_integer = false;
  std::vector<NumberBound> bounds;
  std::vector<int> divisors;  ///< only for integers
};

/// The spellings of the numbers that obey the rules. Their digits are limited, since a model may repeat one without
/// end.
Language number_language(const NumberRules& rules, Effort& effort);

}  // namespace strop

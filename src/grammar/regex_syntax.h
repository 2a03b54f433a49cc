#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/effort.h"

namespace strop {

struct RegexNode {
  enum class Kind { kCharacter, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  CharSet characters{};
  std::vector<RegexNode> parts{};
  int fewest = 0;
  std::optional<int> most{};
};

/// Reads the syntax that JavaScript and Python share. Where they read a class such as \w differently, it takes the
/// reading under which a match is one for both. Throws Error for a mistake, and for what no automaton can match.
RegexNode parse_regex(std::string_view expression, Effort& effort);

}  // namespace strop

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/effort.h"

namespace strop {

/// A set of texts, as a deterministic automaton over characters. It starts in state 0, and every other state leads on
/// to one that accepts.
class Language {
 public:
  struct Edge {
    char32_t first;
    char32_t last;
    int target;
  };
  struct State {
    std::vector<Edge> edges;  ///< in order, and they do not overlap
    bool accepts = false;

    /// For characters above all that it has so far.
    void add(char32_t first, char32_t last, int target);
  };

  /// The empty set.
  Language() : states_(1) {}
  /// Drops the states that lead nowhere.
  explicit Language(std::vector<State> states);
  /// All texts of that many characters or more.
  static Language at_least(std::size_t length, Effort& effort);
  static Language of(std::span<const std::string> texts, Effort& effort);

  Language intersection(const Language& other, Effort& effort) const { return product(other, Join::kBoth, effort); }
  Language united(const Language& other, Effort& effort) const { return product(other, Join::kEither, effort); }
  Language without(const Language& other, Effort& effort) const { return product(other, Join::kOnlyFirst, effort); }

  bool is_empty() const { return !states_[0].accepts && states_[0].edges.empty(); }
  /// `text` is UTF-8.
  bool contains(std::string_view text) const;
  const std::vector<State>& states() const { return states_; }
  /// For each state, the fewest characters that lead to one that accepts; -1 if none do.
  std::vector<int> distances() const;

 private:
  enum class Join { kBoth, kEither, kOnlyFirst };
  Language product(const Language& other, Join join, Effort& effort) const;

  std::vector<State> states_;
};

}  // namespace strop

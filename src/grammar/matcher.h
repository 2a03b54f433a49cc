#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "grammar/grammar.h"

namespace strop {

/// Follows a grammar byte by byte, as a deterministic automaton whose states are made when they are first reached. For
/// one thread at a time.
class Matcher {
 public:
  /// Every state but kDead can be continued to a whole text. A state stays valid as long as its matcher.
  using State = int;
  static constexpr State kDead = 0;

  explicit Matcher(std::shared_ptr<const Grammar> grammar);

  State start() const { return start_; }
  State next(State state, std::uint8_t byte) { return (rows_[state] ? *rows_[state] : make_row(state))[byte]; }
  State next(State state, std::string_view bytes);
  /// Whether the text may end here.
  bool accepts(State state) const;
  /// Whether any byte may follow.
  bool continues(State state) const;

  /// Frees the tables of moves if they have grown large. They are made again as needed. Called once for each mask, it
  /// also adds to the work that the matcher may do before it throws Error.
  void shed();

 private:
  /// A place in a rule, and the places that the rule may return to. Those are a set of items too, so ways through the
  /// grammar that differ only further out share one item, and unions inside unions do not multiply.
  struct Item {
    Grammar::Node node;
    std::uint64_t memory;
    State callers;
    auto operator<=>(const Item&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  };
  using Items = std::vector<Item>;
  struct Hash {
    std::size_t operator()(const Item& item) const;
    std::size_t operator()(const Items& items) const;
  };
  using Row = std::array<State, 256>;

  State intern(Items items);
  State merged(Items items, int depth);
  State closure(Items waiting);
  const Row& make_row(State state);

  std::shared_ptr<const Grammar> grammar_;
  std::unordered_map<Items, State, Hash> numbers_;
  std::unordered_map<Items, State, Hash> merges_;
  std::vector<const Items*> sets_;  ///< by number; each is sorted
  std::vector<std::unique_ptr<Row>> rows_;
  std::size_t row_count_ = 0;
  std::size_t steps_left_ = 10'000'000;
  State start_ = kDead;
};

}  // namespace strop

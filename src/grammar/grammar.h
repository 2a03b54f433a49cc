#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "grammar/effort.h"

namespace strop {

/// A set of byte strings, as automata that call each other. A rule is a node from which every way ends in kReturn.
/// Each call of a rule has one word of memory, which starts at 0 and which its edges may test.
///
/// It is built from right to left: each function takes what follows and returns the node that comes before it. No rule
/// may reach a call of itself without reading a byte.
class Grammar {
 public:
  using Node = int;
  static constexpr Node kReturn = 0;
  /// What the outermost rule returns to.
  static constexpr Node kEnd = 1;

  struct Edge {
    enum class Kind : std::uint8_t {
      kBytes,
      kSkip,
      kCall,
      kCountedCall,  ///< while the memory is below the operand; it adds 1
      kOnceCall,     ///< while the memory lacks the operand's bit; it sets that
      kSkipIfAll,    ///< once the memory has all of the operand's bits
    };

    Kind kind = Kind::kSkip;
    std::uint8_t first = 0;
    std::uint8_t last = 0;
    Node rule = kReturn;  ///< what a call runs; any edge is dropped if this can never return
    Node next = kReturn;
    std::uint64_t operand = 0;
  };

  Grammar() : nodes_(2) {}

  /// A node without edges, which matches nothing until it gets some.
  Node node();
  void add(Node from, const Edge& edge);
  void add_skip(Node from, Node next) { add(from, {.next = next}); }

  Node bytes(unsigned first, unsigned last, Node next);
  Node any_of(std::string_view choices, Node next);
  Node literal(std::string_view text, Node next);
  Node call(Node rule, Node next);
  Node either(std::initializer_list<Node> choices);

  /// Ends the building, and drops every edge after which the text could never be finished. False if none can be.
  bool finish(Node start);
  /// Whether a rule matches any text at all. Call it after finish().
  bool can_return(Node rule) const { return can_return_[rule]; }

  Node start() const { return start_; }
  std::span<const Edge> edges(Node from) const { return nodes_[from]; }
  /// For all that goes into this grammar.
  Effort& effort() { return effort_; }

 private:
  std::vector<std::vector<Edge>> nodes_;
  std::vector<bool> can_return_;
  Node start_ = kReturn;
  Effort effort_;
};

}  // namespace strop

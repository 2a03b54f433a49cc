#include "grammar/grammar.h"

namespace strop {

Grammar::Node Grammar::node() {
  effort_.spend(8);
  nodes_.emplace_back();
  return static_cast<Node>(nodes_.size()) - 1;
}

void Grammar::add(Node from, const Edge& edge) {
  effort_.spend(8);
  nodes_[from].push_back(edge);
}

Grammar::Node Grammar::bytes(unsigned first, unsigned last, Node next) {
  const Node from = node();
  add(from, {.kind = Edge::Kind::kBytes,
             .first = static_cast<std::uint8_t>(first),
             .last = static_cast<std::uint8_t>(last),
             .next = next});
  return from;
}

Grammar::Node Grammar::any_of(std::string_view choices, Node next) {
  const Node from = node();
  for (const std::uint8_t byte : choices)
    add(from, {.kind = Edge::Kind::kBytes, .first = byte, .last = byte, .next = next});
  return from;
}

Grammar::Node Grammar::literal(std::string_view text, Node next) {
  for (std::size_t i = text.size(); i-- > 0;) next = any_of(text.substr(i, 1), next);
  return next;
}

Grammar::Node Grammar::call(Node rule, Node next) {
  const Node from = node();
  add(from, {.kind = Edge::Kind::kCall, .rule = rule, .next = next});
  return from;
}

Grammar::Node Grammar::either(std::initializer_list<Node> choices) {
  const Node from = node();
  for (const Node choice : choices) add_skip(from, choice);
  return from;
}

bool Grammar::finish(Node start) {
  start_ = start;
  // For each node, the edges that wait for it: where each comes from, and the other node that it needs.
  std::vector<std::vector<std::pair<Node, Node>>> waiting(nodes_.size());
  for (Node from = 0; from < std::ssize(nodes_); ++from) {
    for (const Edge& edge : nodes_[from]) {
      waiting[edge.next].emplace_back(from, edge.rule);
      if (edge.rule != kReturn) waiting[edge.rule].emplace_back(from, edge.next);
    }
  }
  can_return_.assign(nodes_.size(), false);
  can_return_[kReturn] = true;
  for (std::vector<Node> found = {kReturn}; !found.empty();) {
    const Node known = found.back();
    found.pop_back();
    for (const auto& [from, other] : waiting[known]) {
      if (can_return_[from] || !can_return_[other]) continue;
      can_return_[from] = true;
      found.push_back(from);
    }
  }
  for (std::vector<Edge>& list : nodes_)
    std::erase_if(list, [&](const Edge& edge) { return !can_return_[edge.next] || !can_return_[edge.rule]; });
  return can_return_[start];
}

}  // namespace strop

#include "grammar/regex.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "grammar/regex_syntax.h"

namespace strop {
namespace {

// A nondeterministic automaton. It is built from right to left, so that all that follows a lookahead is known.
class RegexAutomaton {
 public:
  static constexpr int kAccept = 0;

  explicit RegexAutomaton(Effort& effort) : effort_(effort) { add(); }

  int any_text(int next) {
    const int loop = add();
    const CharSet all = CharSet::all();
    for (const auto& [first, last] : all.ranges()) nodes_[loop].edges.push_back({first, last, loop});
    nodes_[loop].skips.push_back(next);
    return loop;
  }

  int build(const RegexNode& part, int next) {
    using Kind = RegexNode::Kind;
    effort_.spend(1 + 4 * part.characters.ranges().size());
    if (part.kind == Kind::kRepeat) return repeat(part, next);
    if (part.kind == Kind::kAhead || part.kind == Kind::kNotAhead) return look_ahead(part, next);
    if (part.kind == Kind::kStart) return add({.skips = {next}, .place = Place::kStart});
    if (part.kind == Kind::kEnd) return add({.skips = {next}, .place = Place::kEnd});
    if (part.kind == Kind::kSequence) {
      for (auto inner = part.parts.rbegin(); inner != part.parts.rend(); ++inner) next = build(*inner, next);
      return next;
    }
    Node node;
    for (const auto& [first, last] : part.characters.ranges()) node.edges.push_back({first, last, next});
    for (const RegexNode& inner : part.parts) node.skips.push_back(build(inner, next));
    return add(std::move(node));
  }

  Language language_from(int entry, bool is_at_start) {
    std::map<std::vector<int>, int> numbers;
    std::vector<const std::vector<int>*> subsets;
    const auto number_of = [&](std::vector<int> subset) {
      const auto [place, is_new] = numbers.emplace(std::move(subset), static_cast<int>(subsets.size()));
      if (is_new) subsets.push_back(&place->first);
      return place->second;
    };
    number_of(subset_of({entry}, is_at_start));
    std::vector<Language::State> states;
    while (states.size() < subsets.size()) {
      const std::vector<int>& subset = *subsets[states.size()];
      Language::State& state = states.emplace_back();
      state.accepts = !subset.empty() && subset.front() == kAccept;
      std::map<std::vector<int>, int> known;
      for (const auto& [range, targets] : moves_of(subset)) {
        const auto [place, is_new] = known.emplace(targets, 0);
        if (is_new) place->second = number_of(subset_of(targets, false));
        state.add(range.first, range.last, place->second);
      }
    }
    return Language(std::move(states));
  }

 private:
  enum class Place { kAny, kStart, kPastStart, kEnd };
  struct Node {
    std::vector<Language::Edge> edges{};
    std::vector<int> skips{};
    Place place = Place::kAny;  ///< where in the text its skips may be taken
  };
  using Move = std::pair<CharSet::Range, std::vector<int>>;

  int add() { return add(Node()); }
  int add(Node node) {
    effort_.spend(20);
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int repeat(const RegexNode& part, int next) {
    int entry = next;
    if (!part.most) {
      entry = add();
      ++open_loops_;
      const int body = build(part.parts.front(), entry);
      --open_loops_;
      nodes_[entry].skips = {body, next};
    }
    for (int i = part.fewest; i < part.most.value_or(0); ++i)
      entry = add({.skips = {build(part.parts[0], entry), next}});
    for (int i = 0; i < part.fewest; ++i) entry = build(part.parts.front(), entry);
    return entry;
  }

  int look_ahead(const RegexNode& part, int next) {
    if (open_loops_ > 0) fail("it has a lookahead inside a repetition, which cannot be enforced");
    const int wanted = build(part.parts.front(), any_text(kAccept));
    Node fork;
    for (const bool is_at_start : {true, false}) {
      const Language rest = language_from(next, is_at_start);
      const Language seen = language_from(wanted, is_at_start);
      const int entry =
          adopt(part.kind == RegexNode::Kind::kAhead ? rest.intersection(seen, effort_) : rest.without(seen, effort_));
      fork.skips.push_back(add({.skips = {entry}, .place = is_at_start ? Place::kStart : Place::kPastStart}));
    }
    return add(std::move(fork));
  }

  int adopt(const Language& language) {
    const int first = static_cast<int>(nodes_.size());
    for (const Language::State& state : language.states()) {
      Node node{.edges = state.edges};
      for (Language::Edge& edge : node.edges) edge.target += first;
      if (state.accepts) node.skips.push_back(kAccept);
      add(std::move(node));
    }
    return first;
  }

  // The nodes with edges that these lead to without a character, and kAccept if the text may end here.
  std::vector<int> subset_of(const std::vector<int>& entries, bool is_at_start) {
    effort_.spend(40);
    visits_.resize(nodes_.size());
    ++visit_;
    std::vector<int> subset;
    std::vector<int> waiting = entries;
    std::vector<int> at_the_end;
    for (const bool is_at_end : {false, true}) {
      if (is_at_end) waiting.swap(at_the_end);
      while (!waiting.empty()) {
        effort_.spend(2);
        const int index = waiting.back();
        waiting.pop_back();
        if (std::exchange(visits_[index], visit_) == visit_) continue;
        const Node& node = nodes_[index];
        if (index == kAccept || (!is_at_end && !node.edges.empty())) subset.push_back(index);
        if (node.place == (is_at_start ? Place::kPastStart : Place::kStart)) continue;
        std::vector<int>& list = node.place == Place::kEnd && !is_at_end ? at_the_end : waiting;
        list.insert(list.end(), node.skips.begin(), node.skips.end());
      }
    }
    std::ranges::sort(subset);
    return subset;
  }

  // The ranges of characters that the subset treats alike, in order, each with the nodes that it leads to.
  std::vector<Move> moves_of(const std::vector<int>& subset) {
    std::vector<char32_t> cuts;
    for (const int index : subset) {
      effort_.spend(8 * nodes_[index].edges.size());
      for (const Language::Edge& edge : nodes_[index].edges) cuts.insert(cuts.end(), {edge.first, edge.last + 1});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    std::vector<Move> moves;
    for (std::size_t i = 1; i < cuts.size(); ++i) moves.push_back({{cuts[i - 1], cuts[i] - 1}, {}});
    for (const int index : subset) {
      for (const Language::Edge& edge : nodes_[index].edges) {
        for (auto i = std::ranges::lower_bound(cuts, edge.first) - cuts.begin(); cuts[i] <= edge.last; ++i) {
          effort_.spend(1);
          moves[i].second.push_back(edge.target);
        }
      }
    }
    std::erase_if(moves, [](const Move& move) { return move.second.empty(); });
    return moves;
  }

  Effort& effort_;
  std::vector<Node> nodes_;
  std::vector<int> visits_;
  int visit_ = 0;
  int open_loops_ = 0;
};

}  // namespace

Language matching_whole(std::string_view expression, Effort& effort) {
  RegexAutomaton automaton(effort);
  return automaton.language_from(automaton.build(parse_regex(expression, effort), RegexAutomaton::kAccept), true);
}

Language matching_anywhere(std::string_view expression, Effort& effort) {
  RegexAutomaton automaton(effort);
  const int match = automaton.build(parse_regex(expression, effort), automaton.any_text(RegexAutomaton::kAccept));
  return automaton.language_from(automaton.any_text(match), true);
}

}  // namespace strop

#include "grammar/language.h"

#include <algorithm>
#include <map>

#include "text/utf8.h"

namespace strop {
namespace {

constexpr int kNoState = -1;
constexpr std::size_t kStepsOfAState = 40;

// Reads a state's edges from the lowest character up. kNoState has none.
class EdgeCursor {
 public:
  EdgeCursor(const Language& language, int state) {
    if (state != kNoState) edges_ = language.states()[state].edges;
  }

  /// Where `code` leads. Lowers `last` to the last character that leads there too.
  int target(char32_t code, char32_t& last) {
    while (!edges_.empty() && edges_.front().last < code) edges_ = edges_.subspan(1);
    if (edges_.empty()) return kNoState;
    const bool is_inside = edges_.front().first <= code;
    last = std::min<char32_t>(last, is_inside ? edges_.front().last : edges_.front().first - 1);
    return is_inside ? edges_.front().target : kNoState;
  }

 private:
  std::span<const Language::Edge> edges_;
};

}  // namespace

void Language::State::add(char32_t first, char32_t last, int target) {
  if (!edges.empty() && edges.back().target == target && edges.back().last + 1 == first) {
    edges.back().last = last;
  } else {
    edges.push_back({first, last, target});
  }
}

Language::Language(std::vector<State> states) : states_(std::move(states)) {
  const std::vector<int> distance = distances();
  std::vector<int> renumbered(states_.size(), kNoState);
  std::vector<State> kept;
  for (std::size_t state = 0; state < states_.size(); ++state) {
    if (state != 0 && distance[state] < 0) continue;
    renumbered[state] = static_cast<int>(kept.size());
    kept.push_back(std::move(states_[state]));
  }
  for (State& state : kept) {
    std::erase_if(state.edges, [&](const Edge& edge) { return distance[edge.target] < 0; });
    for (Edge& edge : state.edges) edge.target = renumbered[edge.target];
  }
  states_ = std::move(kept);
}

Language Language::at_least(std::size_t length, Effort& effort) {
  effort.spend(std::min(length, Effort::kMostSteps) * kStepsOfAState);
  std::vector<State> states(length + 1);
  const CharSet all = CharSet::all();
  for (std::size_t i = 0; i <= length; ++i) {
    for (const auto& [first, last] : all.ranges())
      states[i].add(first, last, static_cast<int>(std::min(i + 1, length)));
  }
  states.back().accepts = true;
  return Language(std::move(states));
}

Language Language::of(std::span<const std::string> texts, Effort& effort) {
  std::vector<std::string_view> sorted(texts.begin(), texts.end());
  std::ranges::sort(sorted);
  std::vector<State> states(1);
  for (const std::string_view text : sorted) {
    effort.spend(text.size() * kStepsOfAState);
    int state = 0;
    for (std::size_t at = 0; at < text.size();) {
      const char32_t code = next_char(text, at);
      if (states[state].edges.empty() || states[state].edges.back().first != code) {
        states[state].add(code, code, static_cast<int>(states.size()));
        states.emplace_back();
      }
      state = states[state].edges.back().target;
    }
    states[state].accepts = true;
  }
  return Language(std::move(states));
}

Language Language::product(const Language& other, Join join, Effort& effort) const {
  std::vector<std::pair<int, int>> pairs = {{0, 0}};
  std::map<std::pair<int, int>, int> numbers = {{{0, 0}, 0}};
  std::vector<State> states;
  while (states.size() < pairs.size()) {
    const auto [mine, theirs] = pairs[states.size()];
    const bool in_mine = mine != kNoState && states_[mine].accepts;
    const bool in_theirs = theirs != kNoState && other.states_[theirs].accepts;
    State& state = states.emplace_back();
    state.accepts = join == Join::kEither ? in_mine || in_theirs : in_mine && in_theirs == (join == Join::kBoth);
    effort.spend(kStepsOfAState);
    EdgeCursor my_edges(*this, mine);
    EdgeCursor their_edges(other, theirs);
    for (char32_t first = 0, last = 0; first <= CharSet::kLast; first = last + 1) {
      effort.spend(4);
      last = CharSet::kLast;
      const std::pair<int, int> next(my_edges.target(first, last), their_edges.target(first, last));
      if (next.first == kNoState && (join != Join::kEither || next.second == kNoState)) continue;
      if (next.second == kNoState && join == Join::kBoth) continue;
      const auto [place, is_new] = numbers.emplace(next, static_cast<int>(pairs.size()));
      if (is_new) pairs.push_back(next);
      state.add(first, last, place->second);
    }
  }
  return Language(std::move(states));
}

bool Language::contains(std::string_view text) const {
  int state = 0;
  for (std::size_t at = 0; at < text.size() && state != kNoState;) {
    char32_t last = 0;
    state = EdgeCursor(*this, state).target(next_char(text, at), last);
  }
  return state != kNoState && states_[state].accepts;
}

std::vector<int> Language::distances() const {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> distance(states_.size(), -1);
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(states_); ++state) {
    for (const Edge& edge : states_[state].edges) sources[edge.target].push_back(state);
    if (!states_[state].accepts) continue;
    distance[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distance[source] >= 0) continue;
      distance[source] = distance[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distance;
}

}  // namespace strop

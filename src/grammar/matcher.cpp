#include "grammar/matcher.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace strop {

std::size_t Matcher::Hash::operator()(const Item& item) const {
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
  return ((item.memory * kOdd + static_cast<std::uint64_t>(item.node)) * kOdd + item.callers) * kOdd >> 16;
}

std::size_t Matcher::Hash::operator()(const Items& items) const {
  std::size_t hash = 0;
  for (const Item& item : items) hash = hash * 31 + (*this)(item);
  return hash;
}

Matcher::Matcher(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {
  intern({});
  const State outside = intern({{.node = Grammar::kEnd, .memory = 0, .callers = kDead}});
  start_ = closure({{.node = grammar_->start(), .memory = 0, .callers = outside}});
}

Matcher::State Matcher::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, static_cast<std::uint8_t>(byte));
  return state;
}

bool Matcher::accepts(State state) const { return state != kDead && sets_[state]->front().node == Grammar::kEnd; }
bool Matcher::continues(State state) const { return state != kDead && sets_[state]->back().node != Grammar::kEnd; }

void Matcher::shed() {
  constexpr std::size_t kMostRows = 8192;
  constexpr std::size_t kStepsOfAMask = 50'000;
  steps_left_ += kStepsOfAMask;
  if (row_count_ < kMostRows) return;
  for (std::unique_ptr<Row>& row : rows_) row.reset();
  merges_.clear();
  row_count_ = 0;
}

Matcher::State Matcher::intern(Items items) {
  const auto [place, is_new] = numbers_.try_emplace(std::move(items), static_cast<State>(sets_.size()));
  if (is_new) {
    sets_.push_back(&place->first);
    rows_.emplace_back();
  }
  return place->second;
}

Matcher::State Matcher::merged(Items items, int depth) {
  constexpr int kDeepestMerge = 1000;
  if (depth > kDeepestMerge) fail("the output nests too deeply in the schema's unions to be followed");
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  const auto is_same_place = [](const Item& a, const Item& b) { return a.node == b.node && a.memory == b.memory; };
  if (std::adjacent_find(items.begin(), items.end(), is_same_place) == items.end()) return intern(std::move(items));
  if (const auto known = merges_.find(items); known != merges_.end()) return known->second;
  Items distinct;
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    Items callers;
    for (end = first; end < items.size() && is_same_place(items[first], items[end]); ++end)
      callers.insert(callers.end(), sets_[items[end].callers]->begin(), sets_[items[end].callers]->end());
    distinct.push_back(items[first]);
    if (end > first + 1) distinct.back().callers = merged(std::move(callers), depth + 1);
  }
  const State state = intern(std::move(distinct));
  merges_.emplace(std::move(items), state);
  return state;
}

// The items that read a byte next, or that end the text, after all that needs no byte.
Matcher::State Matcher::closure(Items waiting) {
  using Kind = Grammar::Edge::Kind;
  std::unordered_set<Item, Hash> seen;
  Items kept;
  while (!waiting.empty()) {
    const Item item = waiting.back();
    waiting.pop_back();
    if (!seen.insert(item).second) continue;
    if (steps_left_ == 0) fail("the schema allows too many readings of one text to be followed. Use fewer unions");
    --steps_left_;
    if (item.node == Grammar::kReturn)
      waiting.insert(waiting.end(), sets_[item.callers]->begin(), sets_[item.callers]->end());
    bool is_kept = item.node == Grammar::kEnd;
    for (const Grammar::Edge& edge : grammar_->edges(item.node)) {
      const Item after{.node = edge.next, .memory = item.memory, .callers = item.callers};
      const auto call = [&](std::uint64_t memory) {
        const State callers =
            edge.next == Grammar::kReturn ? item.callers : intern({{edge.next, memory, item.callers}});
        waiting.push_back({.node = edge.rule, .memory = 0, .callers = callers});
      };
      switch (edge.kind) {
        case Kind::kBytes:
          is_kept = true;
          break;
        case Kind::kSkip:
          waiting.push_back(after);
          break;
        case Kind::kSkipIfAll:
          if ((item.memory & edge.operand) == edge.operand) waiting.push_back(after);
          break;
        case Kind::kCall:
          call(item.memory);
          break;
        case Kind::kCountedCall:
          if (item.memory < edge.operand) call(item.memory + 1);
          break;
        case Kind::kOnceCall:
          if ((item.memory & edge.operand) == 0) call(item.memory | edge.operand);
          break;
      }
    }
    if (is_kept) kept.push_back(item);
  }
  return merged(std::move(kept), 0);
}

const Matcher::Row& Matcher::make_row(State state) {
  // Between two cuts, all bytes take the same edges.
  std::vector<int> cuts;
  std::vector<std::pair<const Grammar::Edge*, const Item*>> moves;
  for (const Item& item : *sets_[state]) {
    for (const Grammar::Edge& edge : grammar_->edges(item.node)) {
      if (edge.kind != Grammar::Edge::Kind::kBytes) continue;
      cuts.insert(cuts.end(), {edge.first, edge.last + 1});
      moves.emplace_back(&edge, &item);
    }
  }
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  auto row = std::make_unique<Row>();
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    Items moved;
    for (const auto& [edge, item] : moves) {
      if (edge->first <= cuts[i - 1] && cuts[i - 1] <= edge->last)
        moved.push_back({edge->next, item->memory, item->callers});
    }
    if (!moved.empty()) std::fill(row->begin() + cuts[i - 1], row->begin() + cuts[i], closure(std::move(moved)));
  }
  ++row_count_;
  return *(rows_[state] = std::move(row));
}

}  // namespace strop

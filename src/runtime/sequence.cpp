#include "runtime/sequence.h"

#include <algorithm>

#include "runtime/session.h"

namespace strop {

Sequence::~Sequence() {
  if (session_ != nullptr) session_->release(*this);
}

void Sequence::swap(Sequence& other) noexcept {
  std::swap(session_, other.session_);
  std::swap(slot_, other.slot_);
  std::swap(tokens_, other.tokens_);
  std::swap(furthest_, other.furthest_);
  std::swap(shortest_, other.shortest_);
  std::swap(snapshots_, other.snapshots_);
}

Sequence Sequence::fork() const {
  Sequence copy;
  if (tokens_.empty()) return copy;
  session_->adopt(copy);
  session_->backend_->copy_sequence(slot_, copy.slot_, length());
  copy.tokens_ = tokens_;
  copy.furthest_ = furthest_;
  session_->backend_->copy_states(slot_, copy.slot_);
  copy.shortest_ = shortest_;
  copy.snapshots_ = snapshots_;
  return copy;
}

Sequence::Snapshot Sequence::save_states() const {
  auto states = std::make_shared<Sequence>();
  session_->adopt(*states);
  session_->backend_->copy_states(slot_, states->slot_);
  return {std::move(states), shortest_, length()};
}

void Sequence::restore_states(const Snapshot& snapshot) {
  session_->backend_->copy_states(snapshot.states->slot_, slot_);
  shortest_ = snapshot.shortest;
}

void Sequence::snapshot() {
  constexpr std::size_t kMostSnapshots = 3;
  if (tokens_.empty() || session_->model().graph.states.empty()) return;
  if (!snapshots_.empty() && snapshots_.back().longest == length()) return;
  // The first is usually the end of a system prompt, which other chats share.
  if (snapshots_.size() == kMostSnapshots) snapshots_.erase(snapshots_.begin() + 1);
  snapshots_.push_back(save_states());
}

const Sequence::Snapshot* Sequence::snapshot_for(int wanted) const {
  const auto found = std::find_if(snapshots_.rbegin(), snapshots_.rend(),
                                  [&](const Snapshot& snapshot) { return snapshot.shortest <= wanted; });
  return found == snapshots_.rend() ? nullptr : &*found;
}

int Sequence::keepable(int wanted) const {
  wanted = std::min(wanted, length());
  if (wanted < shortest_) {
    const Snapshot* snapshot = snapshot_for(wanted);
    wanted = snapshot == nullptr ? 0 : std::min(wanted, snapshot->longest);
  }
  if (wanted == 0) return 0;
  const auto has_overwritten = [&](const CacheLayout& cache) {
    return cache.window != 0 && furthest_ > std::max(wanted, cache.window) + Backend::kMaxRows;
  };
  return std::ranges::any_of(session_->model().graph.caches, has_overwritten) ? 0 : wanted;
}

int Sequence::truncate(int wanted) {
  if (wanted >= length()) return length();
  const int kept = keepable(wanted);
  tokens_.resize(kept);
  if (kept == 0) furthest_ = shortest_ = 0;
  if (kept < shortest_) restore_states(*snapshot_for(kept));
  std::erase_if(snapshots_, [&](const Snapshot& snapshot) { return kept == 0 || snapshot.shortest > kept; });
  for (Snapshot& snapshot : snapshots_) snapshot.longest = std::min(snapshot.longest, kept);
  session_->backend_->truncate_sequence(slot_, kept);
  return kept;
}

int shared_length(std::span<const TokenId> a, std::span<const TokenId> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace strop

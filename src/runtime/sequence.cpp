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
}

Sequence Sequence::fork() const {
  Sequence copy;
  if (tokens_.empty()) return copy;
  session_->adopt(copy);
  session_->backend_->copy_sequence(slot_, copy.slot_, length());
  copy.tokens_ = tokens_;
  copy.furthest_ = furthest_;
  return copy;
}

int Sequence::keepable(int wanted) const {
  wanted = std::min(wanted, length());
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
  if (kept == 0) furthest_ = 0;
  session_->backend_->truncate_sequence(slot_, kept);
  return kept;
}

int shared_length(std::span<const TokenId> a, std::span<const TokenId> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace strop

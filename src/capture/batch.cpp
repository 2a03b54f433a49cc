#include "capture/batch.h"

#include <algorithm>
#include <utility>

namespace strop {
namespace {

// Each takes at least a page of every layer's KV cache.
constexpr std::size_t kMostSequences = 32;

}  // namespace

Batcher::Batcher(WindowSource source, int max_rows)
    : source_(std::move(source)), max_rows_(max_rows), more_(source_(window_)) {}

bool Batcher::next(WindowBatch& batch) {
  batch = {};
  while (more_ && batch.segments.size() < kMostSequences) {
    const std::size_t rows = std::min(window_.ids.size() - taken_, max_rows_);
    if (batch.tokens.size() + rows > max_rows_) break;
    batch.segments.push_back({static_cast<int>(rows), static_cast<int>(taken_)});
    for (const std::size_t end = taken_ + rows; taken_ < end; ++taken_) {
      batch.tokens.push_back(window_.ids[taken_]);
      batch.documents.push_back(window_.document);
      batch.positions.push_back(window_.position + static_cast<std::int32_t>(taken_));
    }
    if (taken_ < window_.ids.size()) break;
    taken_ = 0;
    more_ = source_(window_);
  }
  return !batch.segments.empty();
}

}  // namespace strop

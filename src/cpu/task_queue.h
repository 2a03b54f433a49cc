#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "base/buffer.h"

namespace strop::cpu {

/// Hands out task numbers. Each thread starts on its own contiguous share, which keeps its reads sequential, and
/// then helps with the next few threads', so that a slow or descheduled thread holds nobody up.
class TaskQueue {
 public:
  explicit TaskQueue(int threads) : shares_(threads) {}

  /// Call it before the threads start, or on one of them before a barrier.
  void reset(int tasks) {
    const auto threads = static_cast<std::int64_t>(shares_.size());
    for (std::int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(static_cast<int>(tasks * thread / threads), std::memory_order_relaxed);
      shares_[thread].end = static_cast<int>(tasks * (thread + 1) / threads);
    }
  }

  int size() const { return shares_.back().end; }

  template <class Body>
  void drain(int thread, const Body& body) {
    for (std::size_t visited = 0; visited < std::min(shares_.size(), kMostShares); ++visited) {
      Share& share = shares_[(thread + visited) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) body(task);
      }
    }
  }

 private:
  // Looking at a share moves its cache line, and neighbouring threads share a cache.
  static constexpr std::size_t kMostShares = 4;

  struct alignas(kCacheLine) Share {
    std::atomic<int> next;
    int end = 0;
  };
  std::vector<Share> shares_;
};

}  // namespace strop::cpu

#pragma once

#include <algorithm>

#include "base/thread_pool.h"
#include "strop/model.h"

namespace strop::sparse {

/// Cuts a light pass over `count` items into a run for each thread, or into fewer if they would be short.
class Shares {
 public:
  Shares(ThreadPool& pool, std::size_t count)
      : pool_(pool), count_(count), size_(std::clamp<std::size_t>(count / kShortest, 1, pool.size())) {}

  std::size_t size() const { return size_; }

  /// Calls `body(share, first, last)`.
  template <class Body>
  void run(const Body& body) const {
    const auto take = [&](std::size_t share, int /*thread*/) {
      body(share, count_ * share / size_, count_ * (share + 1) / size_);
    };
    if (size_ == 1) return take(0, 0);
    pool_.for_each(size_, take);
  }

 private:
  static constexpr std::size_t kShortest = 8192;

  ThreadPool& pool_;
  std::size_t count_;
  std::size_t size_;
};

/// Calls `body(task, thread)` in waves of `per_thread` tasks a thread. It polls between them, while the pool is free,
/// because a signal handler may want the pool too.
template <class Body>
void run_in_waves(ThreadPool& pool, std::size_t tasks, std::size_t per_thread, const Poll& poll, const Body& body) {
  const std::size_t wave = std::max<std::size_t>(per_thread, 1) * pool.size();
  for (std::size_t first = 0; first < tasks; first += wave) {
    if (poll) poll();
    pool.for_each(std::min(wave, tasks - first), [&](std::size_t task, int thread) { body(first + task, thread); });
  }
}

}  // namespace strop::sparse

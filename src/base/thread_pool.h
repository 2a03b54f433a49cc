#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace strop {

/// A fixed team of threads. The caller is thread 0. Waiting threads spin briefly and then sleep.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// 0 means default_threads().
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Calls `body(thread)` on every thread and waits. Rethrows the first exception; a body that calls barrier() must
  /// not throw. Callers on several threads take turns. Allocates nothing.
  template <class Body>
  void run(const Body& body) {
    run_erased([](const void* erased, int thread) { (*static_cast<const Body*>(erased))(thread); }, &body);
  }

  /// Calls `body(index, thread)` for each index below `count`, handing them out as threads come free.
  template <class Body>
  void for_each(std::size_t count, const Body& body) {
    std::atomic<std::size_t> next = 0;
    run([&](int thread) {
      for (std::size_t index = next++; index < count; index = next++) body(index, thread);
    });
  }

  /// Inside run(): waits for every thread to arrive.
  void barrier(int thread);

 private:
  struct Team;
  void abandon_team_after_fork();
  void run_erased(void (*call)(const void*, int), const void* body);

  int size_;
  std::unique_ptr<Team> team_;
};

/// What set_threads chose, else available_cores().
int default_threads();

/// The process-wide pool of default_threads().
std::shared_ptr<ThreadPool> shared_pool();

/// That pool, if it has this many threads or `threads` is 0, so that models take turns on the cores and do not fight
/// for them. Any other number gets a pool of its own, and so does 1.
std::shared_ptr<ThreadPool> pool_of(int threads);

}  // namespace strop

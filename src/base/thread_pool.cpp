#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "base/topology.h"
#include "strop/runtime.h"

namespace strop {
namespace {

std::atomic<int> chosen_threads = 0;

int checked_threads(int threads) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    fail("the thread count must be from 1 to {}, or 0 for the default; found {}", ThreadPool::kMaxThreads, threads);
  }
  return threads;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A counter that threads wait on. Waking a sleeper takes tens of microseconds, as long as a whole op of a small
// model, so they spin first. They yield meanwhile, because on a busy machine the awaited thread may need this core.
class alignas(kCacheLine) Signal {
 public:
  std::uint32_t value() const { return value_.load(std::memory_order_acquire); }

  void advance() {
    ++value_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  void await_change(std::uint32_t seen) {
    constexpr int kSpins = 256;
    constexpr std::chrono::microseconds kYieldFor(500);
    // A yield that takes this long has let another thread run. Spinning would then only keep that one waiting.
    constexpr std::chrono::microseconds kDisplaced(4);
    thread_local bool shares_core = false;
    for (int spin = shares_core ? kSpins : 0; spin < kSpins; ++spin) {
      if (value() != seen) return;
      relax();
    }
    auto now = std::chrono::steady_clock::now();
    for (const auto deadline = now + kYieldFor; now < deadline;) {
      if (value() != seen) return;
      std::this_thread::yield();
      const auto before = std::exchange(now, std::chrono::steady_clock::now());
      shares_core = now - before > kDisplaced;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, [&] { return value_ != seen; });
    --sleepers_;
  }

 private:
  std::atomic<std::uint32_t> value_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

struct ThreadPool::Team {
  struct alignas(kCacheLine) Gathering {
    std::atomic<int> arrived = 0;

    /// True for the last of `expected` to call it.
    bool completes(int expected) {
      if (++arrived != expected) return false;
      arrived.store(0, std::memory_order_relaxed);
      return true;
    }
  };

  explicit Team(int threads)
      : size(threads),
        groups(group_threads(threads > 2 ? platform::physical_cores() : std::vector<platform::Core>(), threads)),
        gatherings(groups.size()) {
    for (std::size_t group = 0; group < groups.size(); ++group)
      group_of.insert(group_of.end(), groups[group].threads, group);
    try {
      for (int thread = 1; thread < size; ++thread) workers.emplace_back([this, thread] { serve(thread); });
    } catch (const std::system_error& error) {
      dismiss();
      fail("cannot start {} threads: {}. Ask for fewer", size, error.what());
    }
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { dismiss(); }

  void dismiss() {
    call = nullptr;
    started.advance();
    for (std::thread& worker : workers) worker.join();
  }

  // Thread 0 is the caller's, and is never bound.
  void serve(int thread) {
    if (const std::vector<int>& cpus = groups[group_of[thread]].cpus; !cpus.empty()) platform::bind_thread(cpus);
    for (std::uint32_t jobs = 0;; ++jobs) {
      started.await_change(jobs);
      if (call == nullptr) return;
      work(thread);
    }
  }

  void work(int thread) {
    try {
      call(body, thread);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    barrier(thread);
  }

  // On one counter, many threads would each wait for its cache line to cross the machine.
  void barrier(int thread) {
    if (size == 1) return;
    const std::uint32_t seen = released.value();
    const std::size_t group = group_of[thread];
    const int count = static_cast<int>(groups.size());
    if (gatherings[group].completes(groups[group].threads) && (count == 1 || all_groups.completes(count))) {
      released.advance();
    } else {
      released.await_change(seen);
    }
  }

  Signal started;
  Signal released;
  Gathering all_groups;
  alignas(kCacheLine) void (*call)(const void*, int) = nullptr;
  const void* body = nullptr;
  const int size;
  const std::vector<ThreadGroup> groups;
  std::vector<Gathering> gatherings;  ///< by group
  std::vector<std::size_t> group_of;  ///< by thread
  const int forks_at_start = count_forks();
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  std::vector<std::thread> workers;
  alignas(kCacheLine) std::mutex turn;
};

ThreadPool::ThreadPool(int threads)
    : size_(checked_threads(threads) == 0 ? default_threads() : threads), team_(std::make_unique<Team>(size_)) {}

ThreadPool::~ThreadPool() { abandon_team_after_fork(); }

// A forked child inherits the team's memory but none of its threads, so the team can be neither used nor joined.
void ThreadPool::abandon_team_after_fork() {
  if (team_ && team_->forks_at_start != count_forks()) static_cast<void>(team_.release());
}

void ThreadPool::run_erased(void (*call)(const void*, int), const void* body) {
  abandon_team_after_fork();
  if (!team_) team_ = std::make_unique<Team>(size_);
  Team& team = *team_;
  const std::lock_guard lock(team.turn);
  team.call = call;
  team.body = body;
  team.started.advance();
  team.work(0);
  if (!team.failed) return;
  team.failed = false;
  std::rethrow_exception(std::exchange(team.failure, nullptr));
}

void ThreadPool::barrier(int thread) { team_->barrier(thread); }

int default_threads() {
  const int chosen = chosen_threads;
  if (chosen != 0) return chosen;
  static const int cores = std::min(available_cores(), ThreadPool::kMaxThreads);
  return cores;
}

std::shared_ptr<ThreadPool> shared_pool() {
  static std::shared_ptr<ThreadPool> pool;
  const std::lock_guard lock(process_mutex<ThreadPool>());
  if (!pool || pool->size() != default_threads()) pool = std::make_shared<ThreadPool>();
  return pool;
}

std::shared_ptr<ThreadPool> pool_of(int threads) {
  const bool takes_all = threads == 0 || threads == default_threads();
  return takes_all && default_threads() > 1 ? shared_pool() : std::make_shared<ThreadPool>(threads);
}

void set_threads(int threads) { chosen_threads = checked_threads(threads); }

}  // namespace strop

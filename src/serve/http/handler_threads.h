#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace strop::serve {

/// Runs each job at once, on a thread that is idle or else on a new one. Only one thread may call it.
class HandlerThreads {
 public:
  HandlerThreads() = default;
  HandlerThreads(const HandlerThreads&) = delete;
  HandlerThreads& operator=(const HandlerThreads&) = delete;
  /// Waits for the jobs.
  ~HandlerThreads();

  /// The job must not throw. Throws Refusal if the system gives no more threads.
  void run(std::function<void()> job);
  /// Ends the threads that have had nothing to do since the last call, which frees their stacks.
  void retire_idle();

 private:
  struct Worker {
    std::function<void()> job;
    bool is_rested = false;
    bool retires = false;
    std::condition_variable wake;
    std::thread thread;
  };

  void work(Worker& worker);
  void retire(const std::function<bool(Worker&)>& is_chosen);

  std::mutex mutex_;
  std::list<Worker> workers_;
};

}  // namespace strop::serve

#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "generate/mixed_pass.h"
#include "generate/roster.h"

namespace strop {

/// The token loop. Requests join and leave between passes, and each gets the bits that it would get alone.
///
/// It has no thread of its own. Whichever caller is waiting for a result takes the next pass, for all requests, and the
/// other callers sleep meanwhile. So one client pays for no hand-over, and a model that nobody waits for does nothing.
/// All calls are thread-safe.
class Scheduler {
 public:
  /// `parallel` is as in LoadOptions. Nothing else may use the session, except through run_alone().
  Scheduler(Session& session, int parallel);

  int parallel() const { return roster_.parallel(); }
  CacheUsage usage();

  void submit(std::shared_ptr<Request> request);
  /// Its memory is given back at once, or when the pass in progress ends.
  void cancel(Request& request) noexcept;
  /// Takes passes, or waits for others', until `is_done` says so. That is called under the lock, and must be quick.
  /// While it is false, some request that the caller has submitted must be neither paused nor ended.
  /// If `poll` throws, no request has lost anything.
  void run_until(const std::function<bool()>& is_done, const Poll& poll);
  /// Runs `work` between two passes. It may use the session, for a sequence of about `tokens`.
  void run_alone(std::size_t tokens, const std::function<void()>& work, const Poll& poll);
  void clear_prefixes(const Poll& poll);

  /// True in the child of a fork that caught another thread in here. Its state can be neither used nor destroyed.
  bool is_orphaned() const;

 private:
  class Visit;
  class Turn;
  enum Work { kPass, kAlone };

  bool may_start(Work work) const;
  void announce_change();
  void wait(Work work, std::unique_lock<std::mutex>& lock, const Poll& poll);
  void take_pass(std::unique_lock<std::mutex>& lock, const Poll& poll);

  std::atomic<int> visitors_ = 0;
  std::atomic<int> forks_seen_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t changes_ = 0;
  bool is_busy_ = false;  ///< some thread has the session
  std::thread::id busy_thread_;
  Work last_work_ = kPass;
  std::array<int, 2> waiters_{};  ///< by Work
  CacheUsage usage_;              ///< when the last turn began
  Roster roster_;
  MixedPass pass_;
};

/// A submitted request, which is cancelled when this goes. The scheduler must outlive it.
template <class TypedRequest>
class Ticket {
 public:
  Ticket(Scheduler& scheduler, std::shared_ptr<TypedRequest> request)
      : scheduler_(&scheduler), request_(std::move(request)) {
    scheduler.submit(request_);
  }
  Ticket(Ticket&&) noexcept = default;
  Ticket& operator=(Ticket&&) = delete;
  ~Ticket() {
    if (request_) scheduler_->cancel(*request_);
  }

  TypedRequest* operator->() const { return request_.get(); }

  /// Runs it to its end. Throws what it failed with.
  TypedRequest& finish(const Poll& poll) const {
    const auto has_ended = [&] {
      request_->is_bulk = false;
      return request_->has_ended;
    };
    scheduler_->run_until(has_ended, poll);
    if (request_->failure) std::rethrow_exception(request_->failure);
    return *request_;
  }

 private:
  Scheduler* scheduler_;
  std::shared_ptr<TypedRequest> request_;
};

}  // namespace strop

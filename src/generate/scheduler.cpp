#include "generate/scheduler.h"

#include <chrono>

#include "base/error.h"
#include "base/fork.h"

namespace strop {

// Counts the threads that are inside, so that a forked child can tell whether it was copied at a quiet moment.
class Scheduler::Visit {
 public:
  explicit Visit(Scheduler& scheduler) : scheduler_(scheduler) {
    if (scheduler.is_orphaned()) {
      fail(
          "this process was forked while another thread was using the model. Load it again here, or fork between "
          "calls");
    }
    scheduler.forks_seen_ = count_forks();
    ++scheduler.visitors_;
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { --scheduler_.visitors_; }

 private:
  Scheduler& scheduler_;
};

// The right to use the session. It is taken and given back under the lock, which its holder drops for long work.
class Scheduler::Turn {
 public:
  Turn(Scheduler& scheduler, Work work, std::unique_lock<std::mutex>& lock) : scheduler_(scheduler), lock_(lock) {
    scheduler.is_busy_ = true;
    scheduler.busy_thread_ = std::this_thread::get_id();
    scheduler.last_work_ = work;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (!lock_.owns_lock()) lock_.lock();
    scheduler_.roster_.retire_ended();
    scheduler_.is_busy_ = false;
    scheduler_.announce_change();
  }

 private:
  Scheduler& scheduler_;
  std::unique_lock<std::mutex>& lock_;
};

Scheduler::Scheduler(Session& session, int parallel)
    : forks_seen_(count_forks()), roster_(session, parallel), pass_(session) {}

// In this order: a thread of this process that is inside has brought the count of forks up to date.
bool Scheduler::is_orphaned() const { return visitors_ != 0 && forks_seen_ != count_forks(); }

CacheUsage Scheduler::usage() {
  const Visit visit(*this);
  const std::lock_guard lock(mutex_);
  return is_busy_ ? usage_ : roster_.usage();
}

void Scheduler::submit(std::shared_ptr<Request> request) {
  const Visit visit(*this);
  const std::lock_guard lock(mutex_);
  roster_.add(std::move(request));
}

void Scheduler::cancel(Request& request) noexcept {
  if (is_orphaned()) return;
  const Visit visit(*this);
  const std::lock_guard lock(mutex_);
  if (request.has_ended) return;
  request.is_cancelled = true;
  roster_.note_cancellation();
  if (!is_busy_) roster_.retire_ended();
}

// Passes and other work alternate, so that neither starves.
bool Scheduler::may_start(Work work) const {
  return !is_busy_ && (last_work_ != work || waiters_[work == kPass ? kAlone : kPass] == 0);
}

void Scheduler::announce_change() {
  ++changes_;
  changed_.notify_all();
}

void Scheduler::wait(Work work, std::unique_lock<std::mutex>& lock, const Poll& poll) {
  if (is_busy_ && busy_thread_ == std::this_thread::get_id())
    fail("the model was called from inside its own pass, as by an edit's function. Load a second one for that");
  const std::uint64_t seen = changes_;
  const auto stop_waiting = [&] {
    --waiters_[work];
    // Those who let this thread go first must not wait for a turn that it never takes.
    if (!is_busy_ && waiters_[work == kPass ? kAlone : kPass] != 0) announce_change();
  };
  ++waiters_[work];
  // A poll may take Python's lock, so it is never called under this one.
  lock.unlock();
  try {
    if (poll) poll();
  } catch (...) {
    lock.lock();
    stop_waiting();
    throw;
  }
  lock.lock();
  // g++ 12's ThreadSanitizer does not see a wait against the steady clock.
  changed_.wait_until(lock, std::chrono::system_clock::now() + std::chrono::milliseconds(50),
                      [&] { return changes_ != seen; });
  stop_waiting();
}

void Scheduler::take_pass(std::unique_lock<std::mutex>& lock, const Poll& poll) {
  const Turn turn(*this, kPass, lock);
  const std::span<Request* const> requests = roster_.choose();
  usage_ = roster_.usage();
  if (requests.empty()) return;
  lock.unlock();
  try {
    pass_.compute(requests, poll);
  } catch (const CacheFull&) {
    lock.lock();
    if (roster_.lower_budget()) return;
    requests.front()->failure = std::current_exception();
    requests.front()->has_ended = true;
    return;
  }
  lock.lock();
  pass_.deliver();
}

void Scheduler::run_until(const std::function<bool()>& is_done, const Poll& poll) {
  const Visit visit(*this);
  std::unique_lock lock(mutex_);
  while (!is_done()) may_start(kPass) ? take_pass(lock, poll) : wait(kPass, lock, poll);
}

void Scheduler::run_alone(std::size_t tokens, const std::function<void()>& work, const Poll& poll) {
  const Visit visit(*this);
  std::unique_lock lock(mutex_);
  while (!may_start(kAlone)) wait(kAlone, lock, poll);
  const Turn turn(*this, kAlone, lock);
  roster_.make_room_for(tokens);
  usage_ = roster_.usage();
  lock.unlock();
  work();
}

void Scheduler::clear_prefixes(const Poll& poll) {
  run_alone(
      0, [&] { roster_.clear_prefixes(); }, poll);
}

}  // namespace strop

#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>

namespace strop::serve {

/// Carries one reply from the thread that makes it to the thread that sends it, and a cancellation the other way.
class Outbox {
 public:
  enum class Cancellation { kNone, kClientGone, kStopping };

  struct Contents {
    std::string bytes;
    bool is_last = false;
  };

  /// `wake` is called on the writing thread when there is something new to take.
  explicit Outbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// Throws ClientGone, or the Refusal of a server that is stopping, once the reply is cancelled.
  void poll() const;
  /// Waits while too much is unsent. Throws as poll() does, and has then written nothing.
  void write(std::string_view bytes);
  /// Never waits.
  void finish(std::string bytes);

  Contents take();
  void cancel(Cancellation reason);

 private:
  std::function<void()> wake_;
  std::atomic<Cancellation> cancellation_ = Cancellation::kNone;
  std::mutex mutex_;
  std::condition_variable has_room_;
  Contents contents_;
};

}  // namespace strop::serve

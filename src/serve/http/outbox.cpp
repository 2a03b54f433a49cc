#include "serve/http/outbox.h"

#include "serve/exchange.h"

namespace strop::serve {

void Outbox::poll() const {
  const Cancellation reason = cancellation_;
  if (reason == Cancellation::kClientGone) throw ClientGone();
  if (reason == Cancellation::kStopping) throw stopping();
}

void Outbox::write(std::string_view bytes) {
  // Some thousands of tokens, so most answers end and free their thread however slowly they are read.
  constexpr std::size_t kMostUnsentBytes = 1 << 20;
  std::unique_lock lock(mutex_);
  has_room_.wait(lock,
                 [&] { return contents_.bytes.size() < kMostUnsentBytes || cancellation_ != Cancellation::kNone; });
  poll();
  const bool is_new = contents_.bytes.empty();
  contents_.bytes += bytes;
  lock.unlock();
  if (is_new) wake_();
}

void Outbox::finish(std::string bytes) {
  std::unique_lock lock(mutex_);
  contents_.bytes = contents_.bytes.empty() ? std::move(bytes) : std::move(contents_.bytes) + bytes;
  contents_.is_last = true;
  lock.unlock();
  wake_();
}

Outbox::Contents Outbox::take() {
  const std::lock_guard lock(mutex_);
  has_room_.notify_one();
  return std::exchange(contents_, {});
}

void Outbox::cancel(Cancellation reason) {
  const std::lock_guard lock(mutex_);
  cancellation_ = reason;
  has_room_.notify_one();
}

}  // namespace strop::serve

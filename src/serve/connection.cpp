#include "serve/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/platform.h"
#include "serve/exchange.h"

namespace strop::serve {

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor old(std::exchange(number_, std::exchange(other.number_, -1)));
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Connection::Connection(Descriptor socket, int stop_signal, double idle_seconds)
    : socket_(std::move(socket)),
      stop_signal_(stop_signal),
      idle_time_(std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(idle_seconds))) {
  // Otherwise each streamed token would wait for the last one's acknowledgement.
  const int yes = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

Connection::Trouble Connection::await(short event, Clock::time_point deadline) const {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (left <= 0) return Trouble::kTooSlow;
    std::array<pollfd, 2> watched = {{{socket(), event, 0}, {stop_signal_, POLLIN, 0}}};
    if (::poll(watched.data(), watched.size(), static_cast<int>(left)) <= 0) continue;
    return watched[1].revents != 0 ? Trouble::kStopping : Trouble::kNone;
  }
}

Connection::Trouble Connection::fill() {
  if (!flush()) return Trouble::kClosed;
  while (unread_.empty()) {
    // Neither TCP nor a client that writes a head and a body separately should wait for a delayed acknowledgement.
    platform::acknowledge_promptly(socket());
    if (const Trouble trouble = await(POLLIN, deadline_); trouble != Trouble::kNone) return trouble;
    const ssize_t size = ::recv(socket(), input_.data(), input_.size(), 0);
    if (size > 0) {
      unread_ = {input_.data(), static_cast<std::size_t>(size)};
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
      return Trouble::kClosed;
    }
  }
  return Trouble::kNone;
}

bool Connection::await_request() {
  deadline_ = Clock::now() + idle_time_;
  if (fill() != Trouble::kNone) return false;
  deadline_ = Clock::now() + idle_time_;
  return true;
}

std::size_t Connection::read(std::span<char> out) {
  if (trouble_ == Trouble::kNone && allowance_ == 0) trouble_ = Trouble::kTooLong;
  if (trouble_ == Trouble::kNone && unread_.empty()) trouble_ = fill();
  if (trouble_ != Trouble::kNone) return 0;
  const std::size_t size = unread_.copy(out.data(), std::min(out.size(), allowance_));
  unread_.remove_prefix(size);
  allowance_ -= size;
  return size;
}

bool Connection::flush() {
  for (std::string_view rest = output_; writable_ && !rest.empty();) {
    const ssize_t size = ::send(socket(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (size >= 0) {
      rest.remove_prefix(size);
    } else {
      writable_ = (errno == EAGAIN || errno == EINTR) && await(POLLOUT, Clock::now() + idle_time_) == Trouble::kNone;
    }
  }
  std::exchange(output_, {});  // Clearing would keep the largest reply's memory.
  return writable_;
}

void Connection::check() const {
  std::array<pollfd, 2> watched = {{{socket(), platform::peer_closed_event(), 0}, {stop_signal_, POLLIN, 0}}};
  if (::poll(watched.data(), watched.size(), 0) <= 0) return;
  if (watched[0].revents != 0) throw ClientGone();
  throw stopping();
}

void Connection::linger() {
  constexpr std::chrono::seconds kLongest(2);
  if (!flush()) return;
  ::shutdown(socket(), SHUT_WR);
  deadline_ = Clock::now() + std::min<Clock::duration>(idle_time_, kLongest);
  while (fill() == Trouble::kNone) unread_ = {};
}

}  // namespace strop::serve

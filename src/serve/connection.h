#pragma once

#include <array>
#include <chrono>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace strop::serve {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// There is nobody left to reply to.
class ClientGone : public std::exception {};

/// A client's non-blocking socket, with buffers and limits. No wait outlasts the idle time or the server.
class Connection {
 public:
  /// Why read() gave no more.
  enum class Trouble { kNone, kClosed, kTooSlow, kTooLong, kStopping };

  /// `stop_signal` becomes readable when the server stops.
  Connection(Descriptor socket, int stop_signal, double idle_seconds);

  int socket() const { return socket_.get(); }

  /// Waits for a request's first byte, and starts the time in which the rest must come. False if none comes.
  bool await_request();
  /// From now on read() gives at most this much.
  void allow(std::size_t bytes) { allowance_ = bytes; }
  /// 0 in case of trouble().
  std::size_t read(std::span<char> out);
  Trouble trouble() const { return trouble_; }

  /// Only gathers, so that a reply's head and body leave in one packet. Reading flushes too.
  void write(std::string_view bytes) { output_ += bytes; }
  /// False if the client has gone or reads nothing.
  bool flush();

  /// Throws ClientGone if the client has closed its end, or Refusal if the server is stopping. Does not wait.
  void check() const;
  /// Discards what the client still sends, for a while. Closing with unread input could destroy the reply on its way.
  void linger();

 private:
  using Clock = std::chrono::steady_clock;

  Trouble await(short event, Clock::time_point deadline) const;
  Trouble fill();

  Descriptor socket_;
  int stop_signal_;
  Clock::duration idle_time_;
  Clock::time_point deadline_;
  std::size_t allowance_ = 0;
  Trouble trouble_ = Trouble::kNone;
  bool writable_ = true;
  std::array<char, 16384> input_{};
  std::string_view unread_;
  std::string output_;
};

}  // namespace strop::serve

#pragma once

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>

#include "serve/http/handler_threads.h"
#include "serve/http/outbox.h"
#include "serve/http/reader.h"

namespace strop::serve {

/// Naming the executor spares the compiler Asio's type-erased one.
using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, boost::asio::io_context::executor_type>;

/// One client's requests and replies, in turn. Only the I/O thread calls it, and no call waits.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  /// One that is `crowded` only has its first request refused, with status 429.
  Connection(Socket socket, Service& service, HandlerThreads& handlers, bool crowded);

  void start();
  /// Gives up on a client that has been silent or slow for too long.
  void check_deadline(Clock::time_point now);
  /// Tells a request in progress that the server is stopping, and then closes.
  void stop();
  /// Also cancels the request in progress.
  void close();
  bool is_closed() const { return phase_ == Phase::kClosed; }

 private:
  enum class Phase {
    kIdle,       ///< before a request's first byte
    kReading,    ///< until its last
    kAnswering,  ///< until the reply's last byte is sent
    kLingering,  ///< input is discarded for a while, since closing with unread input could destroy the reply
    kClosed
  };

  /// Runs a step. If it throws, as when memory runs out, this connection is dropped and the others go on.
  void guarded(const std::function<void()>& step) noexcept;
  void enter(Phase phase, Clock::duration longest);
  void receive();
  void use_input();
  void read_request();
  void answer();
  void refuse(const std::exception_ptr& failure);
  void send();
  void end_reply();

  Socket socket_;
  Service& service_;
  HandlerThreads& handlers_;
  const bool crowded_;
  Clock::duration idle_time_;
  std::string client_;

  Phase phase_ = Phase::kIdle;
  Clock::time_point deadline_;
  bool is_stopping_ = false;

  std::array<char, 16384> received_{};
  std::string input_;
  bool is_receiving_ = false;
  bool input_ended_ = false;
  std::optional<RequestReader> reader_;

  std::shared_ptr<Outbox> outbox_;
  Outbox::Contents output_;
  std::size_t bytes_sent_ = 0;
  bool is_sending_ = false;
  bool keeps_alive_ = false;
};

}  // namespace strop::serve

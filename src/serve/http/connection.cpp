#include "serve/http/connection.h"

#include <boost/asio/post.hpp>
#include <cstdio>

#include "base/error.h"
#include "base/platform.h"
#include "serve/http/responder.h"

namespace strop::serve {
namespace {

constexpr std::chrono::seconds kLongestLinger(2);
// For a client that is turned away, or whose server is stopping.
constexpr std::chrono::seconds kShortIdleTime(1);
// Of the next requests, while one is answered. Reading on is how a disconnect is noticed.
constexpr std::size_t kMostBytesAhead = 64 << 10;

void note_dropped(const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "strop: a connection was dropped: %s\n", error.what()));
}

}  // namespace

Connection::Connection(Socket socket, Service& service, HandlerThreads& handlers, bool crowded)
    : socket_(std::move(socket)),
      service_(service),
      handlers_(handlers),
      crowded_(crowded),
      idle_time_(crowded ? kShortIdleTime
                         : std::chrono::duration_cast<Clock::duration>(
                               std::chrono::duration<double>(service.options().idle_seconds))) {}

void Connection::start() {
  guarded([&] {
    // Otherwise each streamed token would wait for the last one's acknowledgement. It fails if the client has gone.
    boost::system::error_code ignored;
    socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
    client_ = socket_.remote_endpoint(ignored).address().to_string();
    enter(Phase::kIdle, idle_time_);
    receive();
  });
}

void Connection::check_deadline(Clock::time_point now) {
  if (now < deadline_) return;
  if (phase_ != Phase::kReading) return close();
  guarded([&] {
    refuse(std::make_exception_ptr(
        Refusal(408, "request_timeout", "the request did not arrive whole within the server's --idle-timeout")));
  });
}

void Connection::stop() {
  is_stopping_ = true;
  idle_time_ = kShortIdleTime;
  if (phase_ == Phase::kReading) return guarded([&] { refuse(std::make_exception_ptr(stopping())); });
  if (phase_ != Phase::kAnswering) return close();
  outbox_->cancel(Outbox::Cancellation::kStopping);
  if (is_sending_) deadline_ = Clock::now() + idle_time_;
}

void Connection::close() {
  if (outbox_) outbox_->cancel(Outbox::Cancellation::kClientGone);
  phase_ = Phase::kClosed;
  boost::system::error_code ignored;
  socket_.close(ignored);
}

void Connection::guarded(const std::function<void()>& step) noexcept {
  try {
    if (!is_closed()) step();
  } catch (const std::exception& error) {
    note_dropped(error);
    close();
  }
}

void Connection::enter(Phase phase, Clock::duration longest) {
  phase_ = phase;
  deadline_ = Clock::now() + longest;
}

void Connection::receive() {
  if (is_receiving_ || input_ended_ || is_closed() || input_.size() >= kMostBytesAhead) return;
  // A client that writes a head and a body separately should not wait for a delayed acknowledgement.
  if (phase_ == Phase::kReading) platform::acknowledge_promptly(socket_.native_handle());
  is_receiving_ = true;
  socket_.async_read_some(boost::asio::buffer(received_),
                          [this, self = shared_from_this()](boost::system::error_code error, std::size_t size) {
                            is_receiving_ = false;
                            input_ended_ = error.failed();
                            guarded([&] {
                              input_.append(received_.data(), size);
                              use_input();
                            });
                          });
}

void Connection::use_input() {
  if (phase_ == Phase::kIdle && !input_.empty()) {
    reader_.emplace(service_);
    reader_->incoming().tally.client = client_;
    enter(Phase::kReading, idle_time_);
  }
  if (phase_ == Phase::kReading) read_request();
  if (phase_ == Phase::kLingering) input_.clear();
  if (!input_ended_) return receive();
  if (phase_ == Phase::kAnswering) return outbox_->cancel(Outbox::Cancellation::kClientGone);
  close();
}

void Connection::read_request() {
  try {
    const RequestReader::Progress progress = reader_->read(input_);
    if (crowded_ && !reader_->incoming().request.method.empty()) {
      throw Refusal(429, "too_many_connections",
                    fmt::format("{} connections are open already. Close some, or try again later",
                                service_.options().max_connections));
    }
    if (progress == RequestReader::Progress::kWhole) return answer();
    if (input_ended_) throw Refusal(400, "invalid_http", "the request is cut short");
    if (progress == RequestReader::Progress::kAwaitsContinue) {
      output_.bytes = kContinueReply;
      send();
    }
  } catch (const std::exception&) {
    refuse(std::current_exception());
  }
}

void Connection::answer() {
  // The handler holds the connection weakly, so that only the I/O thread ever destroys a socket.
  const auto on_io_thread = [executor = socket_.get_executor(), weak = weak_from_this()](void (Connection::*step)()) {
    boost::asio::post(executor, [weak, step] {
      if (const std::shared_ptr<Connection> self = weak.lock()) self->guarded([&] { (*self.*step)(); });
    });
  };
  const auto outbox = std::make_shared<Outbox>([on_io_thread] { on_io_thread(&Connection::send); });
  const auto incoming = std::make_shared<Incoming>(std::move(reader_->incoming()));
  incoming->request.poll = [outbox] { outbox->poll(); };
  keeps_alive_ = incoming->keeps_alive;
  handlers_.run([&service = service_, incoming, outbox, on_io_thread] {
    try {
      outbox->finish(respond(service, std::move(*incoming), [&](std::string_view bytes) { outbox->write(bytes); }));
    } catch (const std::exception& error) {
      note_dropped(error);
      on_io_thread(&Connection::close);
    }
  });
  reader_.reset();
  outbox_ = outbox;
  phase_ = Phase::kAnswering;
  if (!is_sending_) deadline_ = Clock::time_point::max();
}

void Connection::refuse(const std::exception_ptr& failure) {
  Incoming& incoming = reader_->incoming();
  keeps_alive_ = incoming.keeps_alive = incoming.keeps_alive && !crowded_;
  outbox_ = std::make_shared<Outbox>([] {});
  outbox_->finish(respond_to_failure(service_, incoming, failure));
  reader_.reset();
  enter(Phase::kAnswering, idle_time_);
  send();
}

void Connection::send() {
  if (is_sending_) return;
  if (bytes_sent_ == output_.bytes.size()) {
    bytes_sent_ = 0;
    // Clearing would keep the largest reply's memory.
    const bool was_last = std::exchange(output_, {}).is_last;
    output_.bytes.shrink_to_fit();
    if (was_last) return end_reply();
    if (phase_ != Phase::kAnswering) return;
    output_ = outbox_->take();
    if (output_.bytes.empty() && !output_.is_last) {
      deadline_ = Clock::time_point::max();
      return;
    }
  }
  // While the server is stopping, a client that reads slowly gains no more time by it.
  if (phase_ == Phase::kAnswering && (!is_stopping_ || deadline_ == Clock::time_point::max())) {
    deadline_ = Clock::now() + idle_time_;
  }
  is_sending_ = true;
  socket_.async_write_some(boost::asio::buffer(output_.bytes) + bytes_sent_,
                           [this, self = shared_from_this()](boost::system::error_code error, std::size_t size) {
                             is_sending_ = false;
                             bytes_sent_ += size;
                             guarded([&] { error ? close() : send(); });
                           });
}

void Connection::end_reply() {
  outbox_.reset();
  if (is_stopping_) return close();
  if (keeps_alive_) {
    enter(Phase::kIdle, idle_time_);
  } else {
    boost::system::error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    enter(Phase::kLingering, std::min<Clock::duration>(idle_time_, kLongestLinger));
  }
  use_input();
}

}  // namespace strop::serve

#include <fcntl.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <vector>

#include "base/error.h"
#include "base/platform.h"
#include "serve/http/connection.h"
#include "serve/server.h"

namespace strop::serve {
namespace {

using boost::asio::io_context;
using boost::asio::ip::tcp;
using Acceptor = boost::asio::basic_socket_acceptor<tcp, io_context::executor_type>;

// Connections beyond the limit are accepted only to be told so. Beyond these too, they wait in the kernel.
constexpr std::size_t kRefusedConnections = 128;
// How often the caller's poll and the deadlines are looked at.
constexpr std::chrono::milliseconds kTick(50);
constexpr int kTicksToRetireThreads = 20;

tcp::endpoint find_endpoint(io_context& io, const Options& options) {
  boost::system::error_code error;
  const auto found = boost::asio::ip::basic_resolver<tcp, io_context::executor_type>(io).resolve(
      options.host, std::to_string(options.port), tcp::resolver::passive | tcp::resolver::numeric_service, error);
  if (error) {
    fail("cannot find the host \"{}\": {}. Give an address of this machine, such as 127.0.0.1", options.host,
         error.message());
  }
  // A name such as localhost has two addresses, and more clients try IPv4.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

// The open connections of a running server.
class Listener {
 public:
  Listener(io_context& io, Acceptor& acceptor, Service& service) : io_(io), acceptor_(acceptor), service_(service) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  // Sends the last replies. The handler threads are joined after that.
  ~Listener() {
    boost::system::error_code ignored;
    acceptor_.close(ignored);
    for (const auto& connection : connections_) connection->stop();
    for (sweep(); !connections_.empty() || is_accepting_; sweep()) io_.run_one_for(kTick);
  }

  void serve_for_a_tick() {
    accept();
    io_.run_for(kTick);
    sweep();
    if (++ticks_ % kTicksToRetireThreads == 0) handlers_.retire_idle();
  }

 private:
  void sweep() {
    const Connection::Clock::time_point now = Connection::Clock::now();
    for (const auto& connection : connections_) connection->check_deadline(now);
    std::erase_if(connections_, [](const auto& connection) { return connection->is_closed(); });
  }

  std::size_t most_connections() const { return static_cast<std::size_t>(service_.options().max_connections); }

  // If there is no room, descriptor or memory for one, the next tick tries again.
  void accept() {
    if (is_accepting_ || connections_.size() >= most_connections() + kRefusedConnections) return;
    acceptor_.async_accept([this](boost::system::error_code error, Socket socket) {
      is_accepting_ = false;
      if (error || !acceptor_.is_open()) return;
      sweep();
      const bool crowded = connections_.size() >= most_connections();
      try {
        connections_.push_back(std::make_shared<Connection>(std::move(socket), service_, handlers_, crowded));
      } catch (const std::bad_alloc&) {
        return;
      }
      connections_.back()->start();
      accept();
    });
    is_accepting_ = true;
  }

  io_context& io_;
  // Without it the context would stop whenever only handler threads are at work.
  boost::asio::executor_work_guard<io_context::executor_type> work_{io_.get_executor()};
  Acceptor& acceptor_;
  Service& service_;
  HandlerThreads handlers_;
  std::vector<std::shared_ptr<Connection>> connections_;
  bool is_accepting_ = false;
  std::size_t ticks_ = 0;
};

}  // namespace

struct Server::State {
  Options options;
  std::string address;
  io_context io{1};
  Acceptor acceptor{io};
};

Server::Server(Options options) : state_(std::make_unique<State>()) {
  check_options(options);
  const tcp::endpoint endpoint = find_endpoint(state_->io, options);
  try {
    state_->acceptor = Acceptor(state_->io, endpoint);
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {} port {}: {}. Choose another --host or --port", options.host, options.port,
         error.code().message());
  }
  // Otherwise the client that downloads a model would hold the port too.
  ::fcntl(state_->acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  options.port = state_->acceptor.local_endpoint().port();
  state_->address = endpoint.address().to_string();
  if (is_loopback(state_->address) || !options.allowed_hosts.empty()) options.allowed_hosts.push_back(options.host);
  state_->options = std::move(options);
}

Server::~Server() = default;

const std::string& Server::address() const { return state_->address; }
int Server::port() const { return state_->options.port; }

std::string Server::url() const {
  const bool is_ipv6 = address().find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + address() + "]" : address(), port());
}

void Server::run(const Poll& poll, const std::function<void()>& ready) {
  Service service(state_->options, poll);
  platform::keep_heap_compact();
  Listener listener(state_->io, state_->acceptor, service);
  if (ready) ready();
  for (;;) {
    listener.serve_for_a_tick();
    if (poll) poll();
  }
}

}  // namespace strop::serve

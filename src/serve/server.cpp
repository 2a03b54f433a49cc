#include "serve/server.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <list>
#include <thread>

#include "base/error.h"
#include "base/platform.h"
#include "serve/http.h"

namespace strop::serve {
namespace {

// Connections beyond the limit are accepted only to be told so. Beyond these too, they wait in the kernel.
constexpr std::size_t kRefusedConnections = 128;
constexpr int kAcceptPollMs = 50;

std::string last_error() { return std::generic_category().message(errno); }

// Not httplib's listener, whose backlog is 5 and whose SO_REUSEPORT lets a second server share the port unnoticed.
Descriptor listen_on(const Options& options) {
  const addrinfo wanted{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(options.host.c_str(), std::to_string(options.port).c_str(), &wanted, &found)) {
    fail("cannot find the host \"{}\": {}. Give an address of this machine, such as 127.0.0.1", options.host,
         ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  // A name such as localhost has two addresses, and more clients try IPv4.
  const addrinfo* chosen = found;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;
  Descriptor socket(platform::open_stream_socket(chosen->ai_family));
  const int yes = 1;
  if (socket.get() < 0 || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      ::bind(socket.get(), chosen->ai_addr, chosen->ai_addrlen) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    fail("cannot listen on {} port {}: {}. Choose another --host or --port", options.host, options.port, last_error());
  }
  return socket;
}

// The threads of the open connections. Destroying it ends them.
class Sessions {
 public:
  Sessions(const Options& options, Service& service, int listener)
      : options_(options), http_(options, service, listener) {
    std::array<int, 2> ends{};
    if (!platform::open_pipe(ends)) fail("cannot open a pipe: {}. Raise `ulimit -n`", last_error());
    stop_signal_ = Descriptor(ends[0]);
    stop_switch_ = Descriptor(ends[1]);
  }
  Sessions(const Sessions&) = delete;
  Sessions& operator=(const Sessions&) = delete;
  ~Sessions() {
    stop_switch_ = Descriptor();
    sessions_.clear();
  }

  // False if there is no room for one, or no descriptor or thread to be had.
  bool accept(int listener) {
    const auto most = static_cast<std::size_t>(options_.max_connections);
    if (sessions_.size() >= most + kRefusedConnections) return false;
    Descriptor socket(platform::accept_connection(listener));
    if (socket.get() < 0) return false;
    const bool crowded = sessions_.size() >= most;
    Session& session = sessions_.emplace_back();
    try {
      session.thread = std::jthread([this, &session, crowded, socket = std::move(socket)]() mutable {
        http_.converse(std::move(socket), stop_signal_.get(), crowded);
        session.ended = true;
      });
    } catch (const std::system_error&) {
      sessions_.pop_back();
      return false;
    }
    return true;
  }

  void forget_ended() {
    sessions_.remove_if([](const Session& session) { return session.ended.load(); });
  }

 private:
  struct Session {
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  const Options& options_;
  Http http_;
  Descriptor stop_signal_;  ///< becomes readable when the switch is closed
  Descriptor stop_switch_;
  std::list<Session> sessions_;
};

}  // namespace

void check_options(const Options& options) {
  // httplib percent-decodes headers, so a key with that sign could never match.
  const auto is_usable = [](char c) { return c > ' ' && c <= '~' && c != '%'; };
  if (options.api_key && (options.api_key->empty() || !std::ranges::all_of(*options.api_key, is_usable))) {
    fail("the API key must be one or more ASCII characters, without spaces or %");
  }
  if (options.host.empty()) fail("the host is empty; give an address such as 127.0.0.1");
  if (!(options.idle_seconds > 0 && options.idle_seconds <= 86'400)) {
    fail("the idle time must be above 0 and at most 86400 seconds, found {}", options.idle_seconds);
  }
  for (const std::string& origin : options.origins) {
    const std::size_t scheme = origin.find("://");
    if (origin == "*" || (scheme != std::string::npos && origin.find('/', scheme + 3) == std::string::npos)) continue;
    fail("an origin is a scheme and a host without a path, such as http://localhost:3000, or *; found \"{}\"", origin);
  }
}

std::optional<std::string> exposure_warning(const std::string& address, const Options& options) {
  const bool is_loopback = address.starts_with("127.") || address == "::1" || address.starts_with("::ffff:127.");
  if (options.api_key) return std::nullopt;
  if (!is_loopback) return fmt::format("anyone who can reach {} can use the model. Set --api-key", address);
  if (std::ranges::count(options.origins, "*") == 0) return std::nullopt;
  return "any web page can use the model. Name the origins, or set --api-key";
}

struct Server::State {
  Options options;
  Descriptor listener;
  std::string address;
};

Server::Server(Options options) : state_(std::make_unique<State>()) {
  check_options(options);
  state_->listener = listen_on(options);
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  auto* address = reinterpret_cast<sockaddr*>(&bound);
  if (::getsockname(state_->listener.get(), address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot tell which port of {} is open: {}", options.host, last_error());
  }
  options.port = std::stoi(port.data());
  state_->address = host.data();
  state_->options = std::move(options);
}

Server::~Server() = default;

const std::string& Server::address() const { return state_->address; }
int Server::port() const { return state_->options.port; }

std::string Server::url() const {
  const bool is_ipv6 = address().find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + address() + "]" : address(), port());
}

void Server::run(const Model& model, const Poll& poll, const std::function<void()>& ready) {
  platform::return_large_blocks_promptly();
  Service service(model, state_->options);
  pollfd listener{.fd = state_->listener.get(), .events = POLLIN};
  Sessions sessions(state_->options, service, listener.fd);
  if (ready) ready();
  for (;;) {
    const bool has_caller = ::poll(&listener, 1, kAcceptPollMs) > 0;
    if (poll) poll();
    sessions.forget_ended();
    if (has_caller && !sessions.accept(listener.fd)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace strop::serve

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "strop/translate.h"

namespace strop::serve {

struct Options {
  std::vector<std::string> models;  ///< folders or hub names
  LoadOptions loading;              ///< for each of them, but they share `cache_mb`
  std::string host = "127.0.0.1";
  int port = 8080;  ///< 0: any that is free
  std::optional<std::string> api_key;
  std::vector<std::string> origins;  ///< of web pages that may call; "*" is every one
  /// Names that a request's Host header may give, besides loopback's; "*" is every one. Without any, a server on
  /// loopback allows no others, and any other server allows all.
  std::vector<std::string> allowed_hosts;
  int max_body_bytes = 4 << 20;
  int max_queue = 64;  ///< requests that wait for the model, besides those that it runs
  int max_connections = 512;
  double idle_seconds = 30;      ///< for a request to start, for it to arrive whole, and for a blocked write
  TranslateOptions translation;  ///< what a request does not choose
  /// Gets a line for each request that ends, and for each model that is loaded or unloaded. It is called on any thread,
  /// and must not wait.
  std::function<void(std::string_view line)> log;
};

/// Throws Error for an option outside its range.
void check_options(const Options& options);

/// What clients call a model. A hub name is public, but of a folder's path they see only the last part.
std::string served_name(const std::string& path_or_name);

/// `address` is numeric.
bool is_loopback(const std::string& address);

/// What to tell the user before serving on `address`. Nothing if it is safe.
std::optional<std::string> exposure_warning(const std::string& address, const Options& options);

/// Serves models over HTTP. The thread that calls run() does all I/O, and each request is answered on another.
class Server {
 public:
  /// Takes the port, so that a busy one is reported before a model is loaded. Clients wait until run().
  explicit Server(Options options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  /// The numeric address that the host name stood for.
  const std::string& address() const;
  int port() const;
  std::string url() const;

  /// Loads the models, calls `ready`, and serves until `poll` throws. Requests in progress then get status 503, and the
  /// exception is passed on once every thread has ended. A server runs only once.
  void run(const Poll& poll, const std::function<void()>& ready = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strop::serve

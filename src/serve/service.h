#pragma once

#include <exception>

#include "serve/call.h"

namespace strop::serve {

/// Chooses the route for a request, and words errors in that route's protocol. All calls are thread-safe.
class Service {
 public:
  /// Loads the models. It refers to the options.
  explicit Service(const Options& options, const Poll& poll = {}) : engine_(options, poll) {}

  const Options& options() const { return engine_.options; }
  Engine& engine() { return engine_; }
  /// Whether --cors names it.
  bool allows_origin(const std::string& origin) const;
  /// Throws if the request's head is enough to turn it down.
  void screen(const Request& request) const;
  /// For a request that has been screened, with its body. Throws for one that cannot be answered.
  static Reply answer(Call& call);
  /// What the client may be told of the exception.
  Refusal explain(const std::exception_ptr& failure) const;
  /// In the protocol of the route at `path`.
  static Reply word(std::string_view path, const Refusal& refusal);
  /// Logs and counts a request that has ended.
  void record(const Request& request, Tally tally);

 private:
  void screen_host(const std::string& header) const;
  bool comes_from_own_page(const Request& request) const;
  std::string without_paths(std::string message) const;

  Engine engine_;
};

}  // namespace strop::serve

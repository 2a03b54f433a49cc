#pragma once

#include <exception>

#include "serve/engine.h"

namespace strop::serve {

/// Chooses the route for a request, and words errors in that route's protocol. All calls are thread-safe.
class Service {
 public:
  Service(const Model& model, const Options& options) : engine_(model, options) {}

  const Options& options() const { return engine_.options; }
  Admission& admission() { return engine_.admission; }
  bool allows_origin(const std::string& origin) const;
  /// Throws if the request's head is enough to turn it down.
  void screen(const Request& request) const;
  /// For a request that has been screened, with its body. Throws for one that cannot be answered.
  Reply answer(const Request& request);
  /// What to send for the exception.
  Reply explain(std::string_view path, const std::exception_ptr& failure) const;

 private:
  void screen_host(const std::string& header) const;
  std::string without_paths(std::string message) const;

  Engine engine_;
};

}  // namespace strop::serve

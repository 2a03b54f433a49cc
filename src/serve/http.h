#pragma once

#include <memory>

#include "serve/connection.h"
#include "serve/service.h"

namespace strop::serve {

/// Reads requests and writes replies with cpp-httplib, whose header is slow to compile and stays in one source file.
class Http {
 public:
  Http(const Options& options, Service& service, int listener);
  Http(const Http&) = delete;
  Http& operator=(const Http&) = delete;
  ~Http();

  /// Answers a connection's requests until it ends; if `crowded`, only its first, with status 429. Thread-safe.
  void converse(Descriptor socket, int stop_signal, bool crowded) noexcept;

 private:
  class Protocol;
  std::unique_ptr<Protocol> protocol_;
};

}  // namespace strop::serve

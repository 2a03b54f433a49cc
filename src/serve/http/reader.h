#pragma once

#include <memory>

#include "serve/service.h"

namespace strop::serve {

/// A request, with the parts of its head that only the transport needs.
struct Incoming {
  Request request;
  Tally tally;
  std::string query;
  std::string content_type;
  std::string content_encoding;
  std::string asked_headers;  ///< by a browser's preflight
  bool is_http_1_0 = false;
  /// Set only once the whole request is read, since otherwise the next one's start cannot be found.
  bool keeps_alive = false;
};

/// Parses one request as its bytes arrive. It does no I/O.
class RequestReader {
 public:
  enum class Progress {
    kNeedsMore,
    kAwaitsContinue,  ///< the client sends its body only after a reply with status 100
    kWhole
  };

  explicit RequestReader(const Service& service);
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  ~RequestReader();

  /// Removes what it has used from `input`. Throws Refusal as soon as the request is known to be malformed, too large
  /// or not allowed.
  Progress read(std::string& input);
  /// As much as has been read.
  Incoming& incoming() { return incoming_; }

 private:
  struct Parser;

  bool parse(std::string_view& input, std::size_t most_bytes);
  void take_head();

  const Service& service_;
  std::unique_ptr<Parser> parser_;
  std::size_t head_bytes_ = 0;
  Incoming incoming_;
};

/// Decompresses the body, and reads the fields of the query and of a form. Throws Error or Refusal.
void unpack(Incoming& incoming, const Options& options);

}  // namespace strop::serve

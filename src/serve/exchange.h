#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/report.h"
#include "strop/model.h"

// What the routes see of HTTP.
namespace strop::serve {

/// Names and values, in order. A name may repeat.
using Fields = std::vector<std::pair<std::string, std::string>>;

/// A part of a multipart form that has a file name.
struct Upload {
  std::string field;
  std::string file_name;  ///< as the client gave it, so never a path to open
  std::string bytes;
};

struct Request {
  std::string method;
  std::string path;
  std::string host;       ///< the Host header, with its port if it has one
  bool is_https = false;  ///< between the client and a proxy, which says so in X-Forwarded-Proto
  std::string origin;
  std::string authorization;
  std::string api_key;  ///< the header X-Api-Key
  std::string body;
  Fields fields;  ///< of the query, and of a body that is a form
  std::vector<Upload> files;
  Poll poll;  ///< throws once the client has gone or the server is stopping
};

/// A request that is turned down. A plain Error is one with status 400.
class Refusal : public std::runtime_error {
 public:
  Refusal(int http_status, const char* error_code, const std::string& message)
      : std::runtime_error(message), status(http_status), code(error_code) {}

  int status;
  const char* code;
};

/// A server-sent event.
struct Event {
  std::string_view name;   ///< may be empty
  std::string data;        ///< one line
  bool is_urgent = false;  ///< otherwise it travels with the next, which spares the client a wake-up
};
using SendEvent = std::function<void(const Event&)>;

struct Reply {
  int status = 200;
  std::string json;
  std::function<void(const SendEvent&)> events;  ///< in place of `json`
  /// The last event of a stream that fails after it has begun. `error` is what a whole reply would have been.
  std::function<Event(const Refusal&, std::string error)> failure_event = [](const Refusal&, std::string error) {
    return Event{.data = std::move(error)};
  };
  std::string content_type;  ///< if set, `body` is sent in place of `json`
  std::string body;
  Fields headers;  ///< a value must not hold a control character
};

inline Reply reply_with(const Report& body) { return {.json = to_json(body)}; }

/// There is nobody left to reply to.
class ClientGone : public std::exception {};

inline Refusal stopping() { return {503, "server_stopping", "the server is stopping. Send the request again later"}; }

}  // namespace strop::serve

#pragma once

#include "serve/http/reader.h"

// Turns a request into the bytes of its reply. It does no I/O.
namespace strop::serve {

constexpr std::string_view kContinueReply = "HTTP/1.1 100 Continue\r\n\r\n";

/// Answers a request that has been read whole, which may take long. A stream's parts go to `write` as they are made.
/// Returns the rest of the reply, by when the request has given up its place in the queue.
std::string respond(Service& service, Incoming incoming, const std::function<void(std::string_view)>& write);

/// The whole reply that explains an exception.
std::string respond_to_failure(Service& service, Incoming& incoming, const std::exception_ptr& failure);

}  // namespace strop::serve

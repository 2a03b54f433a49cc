#include "serve/http/responder.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/fields.hpp>

#include "base/error.h"
#include "base/platform.h"

namespace strop::serve {
namespace {

// Parsed, a body can take 25 times its size.
constexpr std::size_t kLargeBodyBytes = 64 << 10;
constexpr std::size_t kMostHeldBackBytes = 16 << 10;

void add_cors_headers(const Incoming& incoming, Fields& headers) {
  headers.emplace_back("Access-Control-Allow-Origin", incoming.request.origin);
  headers.emplace_back("Vary", "Origin");
  if (incoming.request.method != "OPTIONS") return;
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  headers.emplace_back("Access-Control-Allow-Headers", incoming.asked_headers);
  headers.emplace_back("Access-Control-Allow-Private-Network", "true");
  headers.emplace_back("Access-Control-Max-Age", "600");
}

std::string reply_head(const Service& service, const Incoming& incoming, int status, Fields headers) {
  headers.emplace_back("X-Content-Type-Options", "nosniff");
  if (!incoming.keeps_alive) headers.emplace_back("Connection", "close");
  if (status == 429) headers.emplace_back("Retry-After", "1");
  if (status == 401) headers.emplace_back("WWW-Authenticate", "Bearer");
  const std::string& origin = incoming.request.origin;
  if (!origin.empty() && service.allows_origin(origin)) add_cors_headers(incoming, headers);
  boost::beast::http::fields fields;
  for (const auto& [name, value] : headers) fields.insert(name, printable(value));
  constexpr unsigned kHttpVersion = 11;
  return boost::beast::buffers_to_string(
      boost::beast::http::fields::writer(fields, kHttpVersion, static_cast<unsigned>(status)).get());
}

std::string whole_reply(const Service& service, const Incoming& incoming, Reply reply) {
  const bool is_json = reply.content_type.empty();
  const std::string& body = is_json ? reply.json : reply.body;
  if (reply.status != 204) {
    reply.headers.emplace_back("Content-Type", is_json ? "application/json" : reply.content_type);
    reply.headers.emplace_back("Content-Length", std::to_string(body.size()));
  }
  std::string bytes = reply_head(service, incoming, reply.status, std::move(reply.headers));
  if (incoming.request.method != "HEAD") bytes += body;
  return bytes;
}

// The head leaves with the first urgent event, so a failure before that still gets a status of its own.
std::string streamed_reply(const Service& service, Incoming& incoming, Reply reply,
                           const std::function<void(std::string_view)>& write) {
  const bool is_chunked = !incoming.is_http_1_0;
  reply.headers.emplace_back("Content-Type", "text/event-stream");
  reply.headers.emplace_back("Cache-Control", "no-cache");
  if (is_chunked) reply.headers.emplace_back("Transfer-Encoding", "chunked");
  std::string held_back = reply_head(service, incoming, reply.status, std::move(reply.headers));
  const auto add_event = [&](const Event& event) {
    std::string text = event.name.empty() ? "" : fmt::format("event: {}\n", event.name);
    text += fmt::format("data: {}\n\n", std::string_view(event.data).substr(0, event.data.find('\n')));
    held_back += is_chunked ? fmt::format("{:x}\r\n{}\r\n", text.size(), text) : text;
  };
  bool has_begun = false;
  try {
    reply.events([&](const Event& event) {
      add_event(event);
      if (!event.is_urgent && held_back.size() < kMostHeldBackBytes) return;
      write(held_back);
      held_back.clear();
      has_begun = true;
    });
  } catch (const std::exception&) {
    if (!has_begun) throw;
    const Refusal refusal = service.explain(std::current_exception());
    incoming.tally.error = refusal.code;
    add_event(reply.failure_event(refusal, Service::word(incoming.request.path, refusal).json));
  }
  if (is_chunked) held_back += "0\r\n\r\n";
  return held_back;
}

}  // namespace

std::string respond(Service& service, Incoming incoming, const std::function<void(std::string_view)>& write) {
  Request& request = incoming.request;
  const bool is_large = request.body.size() > kLargeBodyBytes || !incoming.content_encoding.empty();
  std::string rest;
  try {
    Call call(service.engine(), request, incoming.tally);
    if (is_large) {
      call.check_alone();
      request.poll();
    }
    unpack(incoming, service.options());
    Reply reply = Service::answer(call);
    incoming.tally.status = reply.status;
    rest = reply.events ? streamed_reply(service, incoming, std::move(reply), write)
                        : whole_reply(service, incoming, std::move(reply));
    service.record(request, incoming.tally);
  } catch (const std::exception&) {
    rest = respond_to_failure(service, incoming, std::current_exception());
  }
  if (is_large) {
    std::exchange(request, {});
    platform::release_free_memory();
  }
  return rest;
}

std::string respond_to_failure(Service& service, Incoming& incoming, const std::exception_ptr& failure) {
  const Refusal refusal = service.explain(failure);
  Reply reply = Service::word(incoming.request.path, refusal);
  incoming.tally.status = reply.status;
  incoming.tally.error = refusal.code;
  service.record(incoming.request, incoming.tally);
  return whole_reply(service, incoming, std::move(reply));
}

}  // namespace strop::serve

#include "serve/http.h"

#include <httplib.h>

#include <charconv>

#include "base/error.h"
#include "serve/form.h"

// httplib parses and frames, but over our Connection. Its own sockets cannot tell a handler that the client has gone,
// bound neither headers nor chunked bodies, read all of an oversized body before refusing it, and take whatever is left
// of a refused body for the next request.
namespace strop::serve {

// One request in progress.
struct Exchange {
  Connection& connection;
  bool crowded;
  Request request;
  std::string content_type;
  bool fully_read = false;  ///< otherwise the next request's start cannot be found
  bool answered = false;
};

namespace {

constexpr std::size_t kMaxHeadBytes = 32 << 10;
constexpr double kCrowdedIdleSeconds = 1;

class ConnectionStream : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(connection) {}

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return connection_.socket(); }
  ssize_t read(char* out, std::size_t size) override { return static_cast<ssize_t>(connection_.read({out, size})); }
  ssize_t write(const char* bytes, std::size_t size) override {
    connection_.write({bytes, size});
    return static_cast<ssize_t>(size);
  }

 private:
  Connection& connection_;
};

// httplib's handlers take no context, but run on the connection's own thread.
thread_local Exchange* current_exchange = nullptr;

Refusal bad_http(const char* message) { return {400, "invalid_http", message}; }

void refuse_if_troubled(const Connection& connection, const Refusal& too_long) {
  if (connection.trouble() == Connection::Trouble::kTooLong) throw too_long;
  if (connection.trouble() == Connection::Trouble::kStopping) throw stopping();
  if (connection.trouble() == Connection::Trouble::kTooSlow) {
    throw Refusal(408, "request_timeout", "the request did not arrive whole within the server's --idle-timeout");
  }
}

}  // namespace

class Http::Protocol : httplib::Server {
 public:
  Protocol(const serve::Options& options, Service& service, int listener) : options_(options), service_(service) {
    // Without a socket httplib takes itself for stopped, and ends every stream.
    svr_sock_ = listener;
    set_pre_routing_handler([this](const httplib::Request& head, httplib::Response& out) {
      guarded(out, [&] { on_head(head, out); });
      return current_exchange->answered ? HandlerResponse::Handled : HandlerResponse::Unhandled;
    });
    Post("[^]*", [this](const httplib::Request&, httplib::Response& out, const httplib::ContentReader& reader) {
      guarded(out, [&] {
        read_body(reader);
        send(service_.answer(current_exchange->request), out);
      });
    });
    set_error_handler(HandlerWithResponse([this](const httplib::Request& head, httplib::Response& out) {
      if (!current_exchange->answered) guarded(out, [&] { on_bad_head(head); });
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([this](const httplib::Request& head, httplib::Response& out) { add_headers(head, out); });
  }

  void converse(Descriptor socket, int stop_signal, bool crowded) {
    Connection connection(std::move(socket), stop_signal, crowded ? kCrowdedIdleSeconds : options_.idle_seconds);
    ConnectionStream stream(connection);
    for (bool closes = false; !closes;) {
      if (!connection.await_request()) return;
      Exchange exchange{connection, crowded};
      current_exchange = &exchange;
      connection.allow(kMaxHeadBytes);
      const bool replied = process(*this, stream, closes);
      closes = closes || !replied || !exchange.fully_read;
      current_exchange = nullptr;
    }
    connection.linger();
  }

 private:
  // A template, because later versions of httplib also take the addresses of both ends.
  template <class Self>
  static bool process(Self& self, httplib::Stream& stream, bool& closes) {
    const auto prepare = [](httplib::Request& head) {
      // Replies are small, and httplib's Brotli takes milliseconds.
      head.headers.erase("Accept-Encoding");
      head.ranges.clear();
      // Hidden, so that httplib leaves forms to us.
      current_exchange->content_type = head.get_header_value("Content-Type");
      head.headers.erase("Content-Type");
    };
    if constexpr (requires { self.process_request(stream, false, closes, prepare); }) {
      return self.process_request(stream, false, closes, prepare);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, closes, prepare);
    }
  }

  void guarded(httplib::Response& out, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception&) {
      send(service_.explain(current_exchange->request.path, std::current_exception()), out);
    }
  }

  Refusal too_large() const {
    return {413, "request_too_large",
            fmt::format("the body is larger than {} bytes. Send less, or raise --max-body", options_.max_body_bytes)};
  }

  static void on_bad_head(const httplib::Request& head) {
    current_exchange->request.path = head.path;
    refuse_if_troubled(current_exchange->connection,
                       {431, "head_too_large", fmt::format("the headers are larger than {} bytes", kMaxHeadBytes)});
    throw bad_http("the request line or a header is malformed or too long. This server speaks HTTP/1.1, without TLS");
  }

  bool has_body(const httplib::Request& head) const {
    const std::size_t lengths = head.get_header_value_count("Content-Length");
    const std::size_t encodings = head.get_header_value_count("Transfer-Encoding");
    if (lengths + encodings > 1) throw bad_http("give one Content-Length or one Transfer-Encoding");
    if (lengths + encodings == 0) return false;
    if (encodings == 1) {
      if (::strcasecmp(head.get_header_value("Transfer-Encoding").c_str(), "chunked") == 0) return true;
      throw bad_http("the only Transfer-Encoding is chunked");
    }
    const std::string text = head.get_header_value("Content-Length");
    if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos)
      throw bad_http("Content-Length is not a number");
    int length = 0;
    const bool fits = std::from_chars(text.data(), text.data() + text.size(), length).ec == std::errc();
    if (!fits || length > options_.max_body_bytes) throw too_large();
    return length > 0;
  }

  // Answers, unless a body has to be read first.
  void on_head(const httplib::Request& head, httplib::Response& out) {
    Exchange& exchange = *current_exchange;
    Request& request = exchange.request;
    request = {.method = head.method,
               .path = head.path,
               .host = head.get_header_value("Host"),
               .origin = head.get_header_value("Origin"),
               .authorization = head.get_header_value("Authorization"),
               .poll = [&connection = exchange.connection] { connection.check(); }};
    if (exchange.crowded) {
      throw Refusal(
          429, "too_many_connections",
          fmt::format("{} connections are open already. Close some, or try again later", options_.max_connections));
    }
    exchange.fully_read = !has_body(head);
    service_.screen(request);
    if (const std::size_t query = head.target.find('?'); query != std::string::npos) {
      read_form(std::string_view(head.target).substr(query + 1), request.fields);
    }
    if (exchange.fully_read || head.method != "POST") send(service_.answer(request), out);
  }

  void read_body(const httplib::ContentReader& reader) const {
    Exchange& exchange = *current_exchange;
    Request& request = exchange.request;
    const auto most = static_cast<std::size_t>(options_.max_body_bytes);
    // The wire also carries chunk sizes; a compressed body is measured as it unfolds.
    exchange.connection.allow(2 * most + kMaxHeadBytes);
    std::size_t size = 0;
    const bool complete = reader([&](const char* bytes, std::size_t count) {
      size += count;
      if (size <= most) request.body.append(bytes, count);
      return size <= most;
    });
    if (size > most) throw too_large();
    refuse_if_troubled(exchange.connection, too_large());
    if (!complete) throw bad_http("the body is cut short, or not framed or compressed as its headers say");
    exchange.fully_read = true;
    // curl labels whatever it is given as a form.
    const std::size_t first = request.body.find_first_not_of(" \t\r\n");
    const bool is_json = first != std::string::npos && (request.body[first] == '{' || request.body[first] == '[');
    if (exchange.content_type.starts_with("multipart/form-data")) {
      read_multipart(exchange.content_type, std::exchange(request.body, {}), request);
    } else if (!is_json && exchange.content_type.starts_with("application/x-www-form-urlencoded")) {
      read_form(std::exchange(request.body, {}), request.fields);
    }
  }

  void send(Reply reply, httplib::Response& out) {
    current_exchange->answered = true;
    out.status = reply.status;
    if (!reply.json.empty()) out.set_content(reply.json, "application/json");
    if (!reply.content_type.empty()) out.set_content(reply.body, reply.content_type);
    for (const auto& [name, value] : reply.headers) out.set_header(name, printable(value));
    if (!reply.events) return;
    out.set_header("Cache-Control", "no-cache");
    out.set_chunked_content_provider("text/event-stream",
                                     [this, events = std::move(reply.events)](std::size_t, httplib::DataSink& sink) {
                                       return stream_events(events, sink);
                                     });
  }

  bool stream_events(const std::function<void(const SendEvent&)>& events, httplib::DataSink& sink) {
    Exchange& exchange = *current_exchange;
    const auto write = [&](std::string_view data) {
      const std::string event = fmt::format("data: {}\n\n", data.substr(0, data.find('\n')));
      sink.write(event.data(), event.size());
    };
    try {
      events([&](std::string_view data, bool urgent) {
        write(data);
        if (urgent && !exchange.connection.flush()) throw ClientGone();
      });
      write("[DONE]");
    } catch (const ClientGone&) {
      return false;
    } catch (const std::exception&) {
      write(service_.explain(exchange.request.path, std::current_exception()).json);
    }
    sink.done();
    return true;
  }

  void add_headers(const httplib::Request& head, httplib::Response& out) const {
    out.headers.erase("Keep-Alive");
    out.set_header("X-Content-Type-Options", "nosniff");
    if (!current_exchange->fully_read && !out.has_header("Connection")) out.set_header("Connection", "close");
    if (out.status == 429) out.set_header("Retry-After", "1");
    if (out.status == 401) out.set_header("WWW-Authenticate", "Bearer");
    const std::string& origin = current_exchange->request.origin;
    if (origin.empty() || !service_.allows_origin(origin)) return;
    out.set_header("Access-Control-Allow-Origin", printable(origin));
    out.set_header("Vary", "Origin");
    if (head.method != "OPTIONS") return;
    out.set_header("Access-Control-Allow-Methods", "GET, POST");
    out.set_header("Access-Control-Allow-Headers", printable(head.get_header_value("Access-Control-Request-Headers")));
    out.set_header("Access-Control-Allow-Private-Network", "true");
    out.set_header("Access-Control-Max-Age", "600");
  }

  const serve::Options& options_;
  Service& service_;
};

Http::Http(const Options& options, Service& service, int listener)
    : protocol_(std::make_unique<Protocol>(options, service, listener)) {}

Http::~Http() = default;

void Http::converse(Descriptor socket, int stop_signal, bool crowded) noexcept {
  try {
    protocol_->converse(std::move(socket), stop_signal, crowded);
  } catch (const std::exception& error) {
    // No reply could be made, as when memory runs out. The other connections go on.
    static_cast<void>(std::fprintf(stderr, "strop: a connection was dropped: %s\n", error.what()));
  }
}

}  // namespace strop::serve

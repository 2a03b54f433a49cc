#include "serve/http/reader.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <boost/beast/core/string.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <limits>

#include "base/error.h"
#include "serve/http/form.h"
#include "serve/http/url.h"

namespace strop::serve {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr std::size_t kMaxHeadBytes = 32 << 10;

Refusal bad_http(const char* message) { return {400, "invalid_http", message}; }

Refusal too_large(const Options& options) {
  return {413, "request_too_large",
          fmt::format("the body is larger than {} bytes. Send less, or raise --max-body", options.max_body_bytes)};
}

// Measured as it unfolds, so that a small body cannot fill the memory.
std::string inflated(std::string_view packed, const Options& options) {
  constexpr int kGzipOrZlibHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kGzipOrZlibHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  std::string text;
  std::array<char, 16384> part{};
  for (int status = Z_OK; status != Z_STREAM_END || stream.avail_in > 0;) {
    // A gzip file may have several members.
    if (status == Z_STREAM_END) inflateReset(&stream);
    stream.next_out = reinterpret_cast<Bytef*>(part.data());
    stream.avail_out = part.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) throw bad_http("the body is not compressed as its headers say");
    text.append(part.data(), part.size() - stream.avail_out);
    if (std::ssize(text) > options.max_body_bytes) throw too_large(options);
  }
  return text;
}

}  // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(const Service& service) : service_(service), parser_(std::make_unique<Parser>()) {
  // Beast's versions count a head's bytes differently, so read() does.
  parser_->header_limit(2 * kMaxHeadBytes);
  // The real limit is set once the head is known, so that the refusal is worded for its route and origin.
  parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
}

RequestReader::~RequestReader() = default;

// False if the next piece, such as a line, does not end within `most_bytes`, or has not all arrived.
bool RequestReader::parse(std::string_view& input, std::size_t most_bytes) {
  const bool in_body = parser_->is_header_done();
  beast::error_code error;
  const std::size_t used = parser_->put(boost::asio::buffer(input.data(), std::min(input.size(), most_bytes)), error);
  input.remove_prefix(used);
  if (!in_body) head_bytes_ += used;
  if (error == http::error::body_limit) throw too_large(service_.options());
  if (!error || error == http::error::need_more) return !error || used > 0;
  throw bad_http(in_body ? "the body is not framed as its headers say"
                         : "the request line or a header is malformed. This server speaks HTTP/1.1, without TLS");
}

RequestReader::Progress RequestReader::read(std::string& input) {
  std::string_view rest = input;
  bool awaits_continue = false;
  while (!parser_->is_done() && !rest.empty()) {
    const bool in_body = parser_->is_header_done();
    // Some clients end a body with a line break that its length leaves out.
    if (head_bytes_ == 0 && (rest[0] == '\r' || rest[0] == '\n')) {
      rest.remove_prefix(1);
      continue;
    }
    const std::size_t most_bytes = in_body ? kMaxHeadBytes : kMaxHeadBytes - head_bytes_;
    if (!parse(rest, most_bytes)) {
      if (rest.size() <= most_bytes) break;
      if (in_body) throw too_large(service_.options());
      throw Refusal(431, "head_too_large", fmt::format("the headers are larger than {} bytes", kMaxHeadBytes));
    }
    if (!in_body && parser_->is_header_done()) {
      input.erase(0, input.size() - rest.size());
      rest = input;
      take_head();
      awaits_continue = !incoming_.is_http_1_0 && beast::iequals(parser_->get()[http::field::expect], "100-continue");
    }
  }
  input.erase(0, input.size() - rest.size());
  if (!parser_->is_done()) return awaits_continue ? Progress::kAwaitsContinue : Progress::kNeedsMore;
  incoming_.request.body = std::move(parser_->get().body());
  incoming_.keeps_alive = !incoming_.is_http_1_0 && parser_->keep_alive();
  return Progress::kWhole;
}

void RequestReader::take_head() {
  const auto& head = parser_->get();
  const auto header = [&](http::field name) { return std::string(head[name]); };
  const std::string target(head.target());
  const std::size_t path_size = std::min(target.find('?'), target.size());
  Request& request = incoming_.request;
  request.method = std::string(head.method_string());
  request.path = decode_path(target.substr(0, path_size));
  request.host = header(http::field::host);
  // Each proxy of a chain may add its own, and the first is the client's.
  const auto schemes = head["X-Forwarded-Proto"];
  request.is_https = boost::beast::iequals(schemes.substr(0, schemes.find_first_of(", ")), "https");
  request.origin = header(http::field::origin);
  request.authorization = header(http::field::authorization);
  request.api_key = std::string(head["X-Api-Key"]);
  incoming_.query = target.substr(std::min(path_size + 1, target.size()));
  incoming_.content_type = header(http::field::content_type);
  incoming_.content_encoding = header(http::field::content_encoding);
  incoming_.asked_headers = header(http::field::access_control_request_headers);
  incoming_.is_http_1_0 = head.version() < 11;

  if (head.count(http::field::host) > 1) throw bad_http("give one Host");
  if (const std::size_t encodings = head.count(http::field::transfer_encoding);
      encodings > 1 || (encodings == 1 && !beast::iequals(head[http::field::transfer_encoding], "chunked"))) {
    throw bad_http("the only Transfer-Encoding is chunked");
  }
  const auto most = static_cast<std::uint64_t>(service_.options().max_body_bytes);
  if (parser_->content_length().value_or(0) > most) throw too_large(service_.options());
  parser_->body_limit(most);
  incoming_.keeps_alive = parser_->is_done() && !incoming_.is_http_1_0 && parser_->keep_alive();
  service_.screen(request);
}

void unpack(Incoming& incoming, const Options& options) {
  Request& request = incoming.request;
  const auto is_encoded = [&](const char* name) { return beast::iequals(incoming.content_encoding, name); };
  if (is_encoded("gzip") || is_encoded("deflate")) {
    request.body = inflated(request.body, options);
  } else if (!is_encoded("") && !is_encoded("identity")) {
    throw bad_http("the Content-Encoding must be gzip or deflate, or be left out");
  }
  read_form(incoming.query, request.fields);
  // curl labels whatever it is given as a form.
  const std::size_t first = request.body.find_first_not_of(" \t\r\n");
  const bool is_json = first != std::string::npos && (request.body[first] == '{' || request.body[first] == '[');
  if (incoming.content_type.starts_with("multipart/form-data")) {
    read_multipart(incoming.content_type, std::exchange(request.body, {}), request);
  } else if (!is_json && incoming.content_type.starts_with("application/x-www-form-urlencoded")) {
    read_form(std::exchange(request.body, {}), request.fields);
  }
}

}  // namespace strop::serve

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <map>

#include "base/error.h"
#include "fuzz/trial.h"
#include "serve/form.h"
#include "serve/http.h"
#include "text/utf8.h"

namespace strop::fuzz {
namespace {

struct ServedModel {
  const char* name;
  const char* files;  ///< a Bundle
  serve::Options options;
};

const ServedModel kServedModels[] = {
    {"llama",
     R"(=== copy
models/llama
=== chat_template.jinja
{% for m in messages %}{{ m.role[0] }}{{ m.name }}:{{ m.content | trim }}{% endfor %}{{ lead }}{{ extra | tojson if extra }}
)",
     {.name = "llama", .origins = {"http://localhost"}}},
    {"marian",
     "=== copy\ntranslators/marian\ntranslation_tokenizers/marian\n",
     {.name = "marian", .api_key = "key", .translation = {.from = "en", .to = "de", .max_tokens = 3}}},
    {"modernbert", "=== copy\nmodernbert_translator\n", {.name = "modernbert", .translation = {.max_tokens = 3}}},
};

const ServedModel& served_model(const std::string& name) {
  for (const ServedModel& known : kServedModels) {
    if (name == known.name) return known;
  }
  return kServedModels[0];
}

serve::Service& service_for(const ServedModel& served, const Trial& trial) {
  // Loaded once, and never freed: the thread pool may end first.
  static auto& services = *new std::map<std::string, serve::Service>;
  if (!services.contains(served.name)) {
    Trial{Bundle::parse(served.files), trial.data, trial.folder}.unpack();
    services.try_emplace(served.name, Model(trial.folder, {.threads = 1, .tuning = "none"}), served.options);
  }
  return services.at(served.name);
}

void check_reply(std::string_view json) {
  try {
    if (!json.empty()) Json::parse(json, "the reply");
  } catch (const Error&) {
    ensure(false, "a reply is JSON");
  }
}

// Through a pair of sockets, whose buffers hold both the requests and their replies.
void send_over_http(const std::string& bytes, const serve::Options& options, serve::Service& service) {
  constexpr std::size_t kMostBytes = 2048;
  int ends[2];
  ensure(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "there are sockets to be had");
  const serve::Descriptor client(ends[0]);
  ::fcntl(ends[1], F_SETFL, O_NONBLOCK);
  ensure(::write(client.get(), bytes.data(), std::min(bytes.size(), kMostBytes)) >= 0, "a request can be sent");
  ::shutdown(client.get(), SHUT_WR);
  serve::Http(options, service, client.get()).converse(serve::Descriptor(ends[1]), -1, false);

  std::string replies;
  char part[4096];
  for (ssize_t size = 0; (size = ::read(client.get(), part, sizeof part)) > 0;) replies.append(part, size);
  ensure(replies.find(" 500 Internal Server Error\r\n") == std::string::npos, "no request is the server's fault");
  if (!replies.starts_with("HTTP/1.1 2")) fail("{}", replies.empty() ? "no reply" : repair_utf8(replies));
}

}  // namespace

void try_request(Trial& trial) {
  const Bundle& input = trial.input;
  const ServedModel& served = served_model(input.get("model"));
  serve::Service& service = service_for(served, trial);
  if (const std::string* wire = input.find("wire")) return send_over_http(*wire, served.options, service);
  serve::Request request{.method = input.get("method", "POST"),
                         .path = input.get("path"),
                         .origin = input.get("origin"),
                         .authorization = input.get("authorization"),
                         .body = input.get("body"),
                         .poll = impatient_poll()};
  try {
    service.screen(request);
    serve::read_form(input.get("form"), request.fields);
    if (const std::string* parts = input.find("multipart")) {
      serve::read_multipart(input.get("content-type"), *parts, request);
    }
    const serve::Reply reply = service.answer(request);
    check_reply(reply.json);
    if (reply.events) reply.events([](std::string_view event, bool) { check_reply(event); });
  } catch (const std::runtime_error& failure) {
    const serve::Reply reply = service.explain(request.path, std::current_exception());
    if (reply.status >= 500) throw;
    check_reply(reply.json);
    throw Error(failure.what());
  }
}

}  // namespace strop::fuzz

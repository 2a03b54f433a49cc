#include <map>

#include "base/error.h"
#include "fuzz/trial.h"
#include "serve/http/form.h"
#include "serve/http/responder.h"
#include "serve/http/url.h"
#include "text/utf8.h"

namespace strop::fuzz {
namespace {

struct ModelRecipe {
  const char* name;
  const char* files;  ///< a Bundle
  serve::Options options;
};

const ModelRecipe kServedModels[] = {
    {"llama",
     R"(=== copy
models/llama
=== chat_template.jinja
{# Qwen's format of calls: <tool_call> "arguments": #}
{%- for m in messages %}{{ m.role[0] }}{{ m.name }}:{{ m.content | trim }}{% endfor %}{{ lead }}{{ extra | tojson if extra }}
)",
     {.origins = {"http://localhost"}, .allowed_hosts = {"proxy"}}},
    {"marian",
     "=== copy\ntranslators/marian\ntranslation_tokenizers/marian\n",
     {.api_key = "key", .translation = {.from = "en", .to = "de", .max_tokens = 3}}},
    {"modernbert", "=== copy\nmodernbert_translator\n", {.translation = {.max_tokens = 3}}},
};

const ModelRecipe& served_model(const std::string& name) {
  for (const ModelRecipe& known : kServedModels) {
    if (name == known.name) return known;
  }
  return kServedModels[0];
}

struct RunningService {
  RunningService(const ModelRecipe& served, const std::string& folder) : options(served.options) {
    options.models = {folder};
    options.loading = {.threads = 1, .tuning = "none"};
    options.log = [](std::string_view line) {
      ensure(printable(line) == line, "a log's line has no control character");
    };
    service.emplace(options);
  }

  serve::Options options;
  std::optional<serve::Service> service;
};

serve::Service& service_for(const ModelRecipe& served, const Trial& trial) {
  // Loaded once, and never freed: the thread pool may end first.
  static auto& services = *new std::map<std::string, RunningService>;
  if (!services.contains(served.name)) {
    Trial{Bundle::parse(served.files), trial.data, trial.folder}.unpack();
    services.try_emplace(served.name, served, trial.folder);
  }
  return *services.at(served.name).service;
}

void check_reply(std::string_view json) {
  try {
    if (!json.empty() && json != "[DONE]") Json::parse(json, "the reply");
  } catch (const Error&) {
    ensure(false, "a reply is JSON");
  }
}

// In pieces, as from a socket.
void send_over_http(std::string_view bytes, serve::Service& service) {
  constexpr std::size_t kPieceBytes = 61;
  std::string input;
  std::string replies;
  for (bool keeps_alive = true; keeps_alive && !(bytes.empty() && input.empty());) {
    serve::RequestReader reader(service);
    serve::Incoming& incoming = reader.incoming();
    try {
      while (reader.read(input) != serve::RequestReader::Progress::kWhole) {
        if (bytes.empty()) fail("the request is cut short");
        input += bytes.substr(0, kPieceBytes);
        bytes.remove_prefix(std::min(kPieceBytes, bytes.size()));
      }
      incoming.request.poll = impatient_poll();
      replies += serve::respond(service, incoming, [&](std::string_view part) { replies += part; });
    } catch (const std::runtime_error&) {
      replies += serve::respond_to_failure(service, incoming, std::current_exception());
    }
    keeps_alive = incoming.keeps_alive;
  }
  ensure(replies.find(" 500 Internal Server Error\r\n") == std::string::npos, "no request is the server's fault");
  if (!replies.starts_with("HTTP/1.1 2")) fail("{}", replies.empty() ? "no reply" : repair_utf8(replies));
}

}  // namespace

void try_request(Trial& trial) {
  const Bundle& input = trial.input;
  const ModelRecipe& served = served_model(input.get("model"));
  serve::Service& service = service_for(served, trial);
  if (const std::string* wire = input.find("wire")) return send_over_http(*wire, service);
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
    serve::Tally tally;
    serve::Call call(service.engine(), request, tally);
    const serve::Reply reply = serve::Service::answer(call);
    check_reply(reply.json);
    if (reply.events) reply.events([](const serve::Event& event) { check_reply(event.data); });
  } catch (const std::runtime_error& failure) {
    const serve::Reply reply = serve::Service::word(request.path, service.explain(std::current_exception()));
    if (reply.status >= 500) throw;
    check_reply(reply.json);
    throw Error(failure.what());
  }
}

}  // namespace strop::fuzz

#include "serve/service.h"

#include <strings.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "serve/http/url.h"
#include "text/utf8.h"

namespace strop::serve {
namespace {

Reply health(Engine& engine, const Request& /*request*/) {
  const CacheUsage usage = engine.model.cache_usage();
  const Report cache = Report::record()
                           .add("running", usage.running)
                           .add("waiting", usage.waiting)
                           .add("prefixes", usage.prefixes)
                           .add("preemptions", usage.preemptions)
                           .add("bytes", usage.bytes)
                           .add("budget_bytes", usage.budget_bytes);
  return reply_with(Report::record().add("status", "ok").add("requests", engine.admission.size()).add("cache", cache));
}

enum class Key {
  kNotNeeded,
  kInHeader,
  kInHeaderOrField  ///< checked by the route, which has the body
};

struct Route {
  std::string_view method;
  std::string_view path;  ///< a final * stands for anything
  Reply (*answer)(Engine&, const Request&);
  Key key;
  bool translates = false;

  bool matches(std::string_view wanted) const {
    if (path.ends_with('*')) return wanted.starts_with(path.substr(0, path.size() - 1));
    return wanted == path || (wanted.ends_with('/') && wanted.substr(0, wanted.size() - 1) == path);
  }
};

constexpr Route kRoutes[] = {
    {"GET", "/health", health, Key::kNotNeeded},
    {"GET", "/v1/models", list_models, Key::kInHeader},
    {"GET", "/v1/models/*", describe_served_model, Key::kInHeader},
    {"POST", "/v1/chat/completions", chat_completions, Key::kInHeader},
    {"POST", "/v1/completions", completions, Key::kInHeader},
    {"POST", "/translate", libre_translate, Key::kInHeaderOrField, true},
    {"POST", "/translate_file", libre_translate_file, Key::kInHeaderOrField, true},
    {"GET", "/download_file/*", libre_download, Key::kNotNeeded, true},
    {"POST", "/detect", libre_detect, Key::kInHeaderOrField, true},
    {"GET", "/frontend/settings", libre_settings, Key::kNotNeeded, true},
    {"GET", "/languages", libre_languages, Key::kNotNeeded, true},
    {"POST", "/languages", libre_languages, Key::kNotNeeded, true},
    {"POST", "/", sugoi, Key::kInHeaderOrField, true},
};

const Route* route_at(std::string_view path) {
  const Route* route = std::ranges::find_if(kRoutes, [&](const Route& known) { return known.matches(path); });
  return route == std::end(kRoutes) ? nullptr : route;
}

const Route& route_for(const Request& request) {
  const std::string_view method = request.method == "HEAD" ? "GET" : std::string_view(request.method);
  for (const Route& route : kRoutes) {
    if (route.matches(request.path) && route.method == method) return route;
  }
  if (const Route* other = route_at(request.path)) {
    throw Refusal(405, "method_not_allowed", fmt::format("{} takes {}, not {}", other->path, other->method, method));
  }
  throw Refusal(404, "unknown_url", "there is no such route. An OpenAI client's base URL ends in /v1");
}

Refusal refusal_for(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& error) {
    return {400, "invalid_request", error.what()};
  } catch (const ClientGone&) {
    return {400, "connection_closed", "the client closed its side of the connection. Keep it open until the reply"};
  } catch (const std::bad_alloc&) {
    return {503, "out_of_memory", "the server is out of memory. Send a shorter request"};
  } catch (const std::exception& error) {
    // The system's own messages may name local files.
    static_cast<void>(std::fprintf(stderr, "strop: a request failed: %s\n", error.what()));
    return {500, "internal_error", "the server failed, and has written the cause to its standard error"};
  }
}

}  // namespace

bool Service::allows_origin(const std::string& origin) const {
  return std::ranges::any_of(engine_.options.origins,
                             [&](const std::string& known) { return known == "*" || known == origin; });
}

// A page whose own name resolves to this machine counts as the server's origin, so its GET names no origin at all.
void Service::screen_host(const std::string& header) const {
  const std::vector<std::string>& allowed = engine_.options.allowed_hosts;
  if (allowed.empty() || header.empty()) return;
  const Host host = read_host(header);
  const auto names_it = [&](const std::string& name) {
    return name == "*" || ::strcasecmp(name.c_str(), host.name.c_str()) == 0;
  };
  if (host.is_loopback || std::ranges::any_of(allowed, names_it)) return;
  throw Refusal(403, "host_not_allowed",
                fmt::format("the server does not answer to this name. To allow it, start the server with --allow-host "
                            "{:.200}",
                            printable(repair_utf8(host.name))));
}

void Service::screen(const Request& request) const {
  screen_host(request.host);
  // Leaving out the CORS headers would only hide the reply: a page could still make the model work with a plain POST.
  if (!request.origin.empty() && !allows_origin(request.origin)) {
    throw Refusal(
        403, "origin_not_allowed",
        fmt::format("requests from web pages are off. To allow this one, start the server with --cors {:.200}",
                    printable(request.origin)));
  }
  if (request.method == "OPTIONS") return;
  const Route& route = route_for(request);
  if (route.key == Key::kInHeader) engine_.authorize(request);
  if (route.translates && !engine_.model.is_encoder_decoder()) {
    throw Refusal(404, "unknown_url",
                  "this route needs a translation model. Use /v1/chat/completions or /v1/completions");
  }
}

Reply Service::answer(const Request& request) {
  if (request.method == "OPTIONS") return {.status = 204};
  return route_for(request).answer(engine_, request);
}

std::string Service::without_paths(std::string message) const {
  const std::string& name = engine_.options.name;
  const std::string folder = engine_.model.has_tokenizer() ? engine_.model.tokenizer().folder() : "";
  if (folder.find('/') != std::string::npos && folder.find_first_not_of("./") != std::string::npos) {
    for (std::size_t at = 0; (at = message.find(folder, at)) != std::string::npos; at += name.size()) {
      message.replace(at, folder.size(), name);
    }
  }
  // An error about any other file, such as a draft model's, begins with its path.
  const std::string_view subject = std::string_view(message).substr(0, message.find(": "));
  const bool is_path = subject.starts_with('/') || subject.find(' ') == std::string_view::npos;
  if (subject.size() < message.size() && is_path && !subject.starts_with(name))
    message.erase(0, subject.rfind('/') + 1);
  return message;
}

Reply Service::explain(std::string_view path, const std::exception_ptr& failure) const {
  const Refusal refusal = refusal_for(failure);
  const std::string message = without_paths(refusal.what());
  const Route* route = route_at(path);
  if (route != nullptr && route->translates) {
    // LibreTranslate has no status 401.
    return {refusal.status == 401 ? 403 : refusal.status, to_json(Report::record().add("error", message))};
  }
  const char* type = refusal.status == 429   ? "rate_limit_error"
                     : refusal.status >= 500 ? "server_error"
                                             : "invalid_request_error";
  const Report error =
      Report::record().add("message", message).add("type", type).add("param", {}).add("code", refusal.code);
  return {refusal.status, to_json(Report::record().add("error", error))};
}

}  // namespace strop::serve

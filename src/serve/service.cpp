#include "serve/service.h"

#include <strings.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "serve/http/url.h"
#include "serve/routes.h"
#include "text/utf8.h"

namespace strop::serve {
namespace {

enum class Key {
  kNotNeeded,
  kInHeader,
  kInHeaderOrField  ///< checked by the route, which has the body
};

/// Decides how errors are worded.
enum class Protocol { kOpenAi, kAnthropic, kLibreTranslate };

struct Route {
  std::string_view method;
  std::string_view path;  ///< a final * stands for anything
  Reply (*answer)(Call&);
  Key key;
  Protocol protocol = Protocol::kOpenAi;

  bool matches(std::string_view wanted) const {
    if (path.ends_with('*')) return wanted.starts_with(path.substr(0, path.size() - 1));
    return wanted == path || (wanted.ends_with('/') && wanted.substr(0, wanted.size() - 1) == path);
  }
};

constexpr Route kRoutes[] = {
    {"GET", "/health", health, Key::kNotNeeded},
    {"GET", "/metrics", show_metrics, Key::kInHeader},
    {"GET", "/v1/models", list_models, Key::kInHeader},
    {"GET", "/v1/models/*", describe_served_model, Key::kInHeader},
    {"POST", "/v1/chat/completions", chat_completions, Key::kInHeader},
    {"POST", "/v1/completions", completions, Key::kInHeader},
    {"POST", "/v1/embeddings", embeddings, Key::kInHeader},
    {"POST", "/v1/rerank", rerank_documents, Key::kInHeader},
    {"POST", "/v1/responses", responses, Key::kInHeader},
    {"POST", "/v1/messages", anthropic_messages, Key::kInHeader, Protocol::kAnthropic},
    {"POST", "/v1/messages/count_tokens", anthropic_count_tokens, Key::kInHeader, Protocol::kAnthropic},
    {"POST", "/translate", libre_translate, Key::kInHeaderOrField, Protocol::kLibreTranslate},
    {"POST", "/translate_file", libre_translate_file, Key::kInHeaderOrField, Protocol::kLibreTranslate},
    {"GET", "/download_file/*", libre_download, Key::kNotNeeded, Protocol::kLibreTranslate},
    {"POST", "/detect", libre_detect, Key::kInHeaderOrField, Protocol::kLibreTranslate},
    {"GET", "/frontend/settings", libre_settings, Key::kNotNeeded, Protocol::kLibreTranslate},
    {"GET", "/languages", libre_languages, Key::kNotNeeded, Protocol::kLibreTranslate},
    {"POST", "/languages", libre_languages, Key::kNotNeeded, Protocol::kLibreTranslate},
    {"POST", "/", sugoi, Key::kInHeaderOrField, Protocol::kLibreTranslate},
    {"GET", "/", page_html, Key::kNotNeeded},
    {"GET", "/page.css", page_css, Key::kNotNeeded},
    {"GET", "/page.js", page_js, Key::kNotNeeded},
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
  if (route_at("/v1" + request.path) != nullptr)
    throw Refusal(404, "unknown_url", "there is no such route. An OpenAI client's base URL ends in /v1");
  if (request.path.starts_with("/v1/v1/"))
    throw Refusal(404, "unknown_url",
                  "there is no such route. This client adds /v1 itself, so leave it out of the base URL");
  std::string paths;
  for (const Route& route : kRoutes) {
    if (route.path.starts_with("/v1/")) paths += fmt::format("{}{}", paths.empty() ? "" : ", ", route.path);
  }
  throw Refusal(404, "unknown_url", "there is no such route. Those under /v1 are " + paths);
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

const char* anthropic_error_type(int status) {
  constexpr std::pair<int, const char*> kTypes[] = {{401, "authentication_error"},
                                                    {403, "permission_error"},
                                                    {404, "not_found_error"},
                                                    {413, "request_too_large"},
                                                    {429, "rate_limit_error"}};
  const auto* known = std::ranges::find(kTypes, status, &std::pair<int, const char*>::first);
  return known != std::end(kTypes) ? known->second : status >= 500 ? "api_error" : "invalid_request_error";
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

// On a server that answers to every name, anyone's page could have its own name point here. So without a key, a name
// counts only if the server was given it.
bool Service::comes_from_own_page(const Request& request) const {
  if (request.host.empty() || request.origin != (request.is_https ? "https://" : "http://") + request.host)
    return false;
  const Host host = read_host(request.host);
  const auto names_it = [&](const std::string& name) { return ::strcasecmp(name.c_str(), host.name.c_str()) == 0; };
  return host.is_loopback || host.is_address || options().api_key ||
         std::ranges::any_of(options().allowed_hosts, names_it);
}

void Service::screen(const Request& request) const {
  screen_host(request.host);
  // Leaving out the CORS headers would only hide the reply: a page could still make the model work with a plain POST.
  if (!request.origin.empty() && !allows_origin(request.origin) && !comes_from_own_page(request)) {
    throw Refusal(
        403, "origin_not_allowed",
        fmt::format("requests from web pages are off. To allow this one, start the server with --cors {:.200}",
                    printable(request.origin)));
  }
  if (request.method == "OPTIONS") return;
  const Route& route = route_for(request);
  if (route.key == Key::kInHeader) authorize(options(), request);
  if (route.protocol == Protocol::kLibreTranslate) engine_.catalog.find("", kTranslators);
}

Reply Service::answer(Call& call) {
  if (call.request.method == "OPTIONS") return {.status = 204};
  return route_for(call.request).answer(call);
}

std::string Service::without_paths(std::string message) const {
  for (const ModelListing* listing : engine_.catalog.listings()) {
    const std::string& folder = listing->folder;
    if (folder.find('/') == std::string::npos || folder.find_first_not_of("./") == std::string::npos) continue;
    for (std::size_t at = 0; (at = message.find(folder, at)) != std::string::npos; at += listing->name.size()) {
      message.replace(at, folder.size(), listing->name);
    }
  }
  // An error about any other file, such as a draft model's, begins with its path.
  const std::string_view subject = std::string_view(message).substr(0, message.find(": "));
  const bool is_path = subject.starts_with('/') || subject.find(' ') == std::string_view::npos;
  const auto is_named = [&](const ModelListing* listing) { return subject.starts_with(listing->name); };
  if (subject.size() < message.size() && is_path && std::ranges::none_of(engine_.catalog.listings(), is_named))
    message.erase(0, subject.rfind('/') + 1);
  return message;
}

Refusal Service::explain(const std::exception_ptr& failure) const {
  const Refusal refusal = refusal_for(failure);
  return {refusal.status, refusal.code, without_paths(refusal.what())};
}

Reply Service::word(std::string_view path, const Refusal& refusal) {
  const std::string message = refusal.what();
  const Route* route = route_at(path);
  const Protocol protocol = route != nullptr ? route->protocol : Protocol::kOpenAi;
  if (protocol == Protocol::kLibreTranslate) {
    // LibreTranslate has no status 401.
    return {refusal.status == 401 ? 403 : refusal.status, to_json(Report::record().add("error", message))};
  }
  if (protocol == Protocol::kAnthropic) {
    const Report error = Report::record().add("type", anthropic_error_type(refusal.status)).add("message", message);
    return {refusal.status, to_json(Report::record().add("type", "error").add("error", error))};
  }
  const char* type = refusal.status == 429   ? "rate_limit_error"
                     : refusal.status >= 500 ? "server_error"
                                             : "invalid_request_error";
  const Report error =
      Report::record().add("message", message).add("type", type).add("param", {}).add("code", refusal.code);
  return {refusal.status, to_json(Report::record().add("error", error))};
}

// The method and the path are the table's own strings, since a client's could forge a line or hold a download's key.
void Service::record(const Request& request, Tally tally) {
  for (const std::string_view method : {"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"}) {
    if (request.method == method) tally.method = method;
  }
  if (const Route* route = request.path.empty() ? nullptr : route_at(request.path)) tally.route = route->path;
  tally.seconds = now_seconds() - tally.started;
  engine_.metrics.add(tally);
  if (options().log) options().log(log_line(tally));
}

}  // namespace strop::serve

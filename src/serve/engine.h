#pragma once

#include <ctime>
#include <optional>

#include "base/json.h"
#include "serve/admission.h"
#include "serve/downloads.h"
#include "serve/exchange.h"
#include "serve/server.h"
#include "strop/chat.h"

namespace strop::serve {

/// What the routes share.
struct Engine {
  Engine(Model served, const Options& settings);

  /// The server's own, ready for translate().
  TranslateOptions translate_options() const;
  /// Throws Refusal if a key is needed and neither the request's header nor `field` holds it.
  void authorize(const Request& request, std::string_view field = {}) const;
  /// Throws Refusal for a prompt that is far past the context, having tokenised only its beginning.
  void refuse_oversized(std::string_view prompt) const;

  const Model model;
  const Options& options;
  const std::time_t started = std::time(nullptr);
  Languages known_languages;
  GenerateOptions sampling;  ///< what a request starts from
  std::optional<Chat> chat;
  std::string chat_problem;  ///< why there is no template
  Admission admission;
  Downloads downloads;
};

/// The key in the request's Authorization header; empty if there is none.
std::string_view key_of(const Request& request);

/// The request's body, which must be a JSON object.
Json parse_body(std::string_view body);

// openai.cpp
Reply chat_completions(Engine& engine, const Request& request);
Reply completions(Engine& engine, const Request& request);
Reply list_models(Engine& engine, const Request& request);
Reply describe_served_model(Engine& engine, const Request& request);

// translation_routes.cpp
Reply libre_translate(Engine& engine, const Request& request);
Reply libre_translate_file(Engine& engine, const Request& request);
Reply libre_download(Engine& engine, const Request& request);
Reply libre_detect(Engine& engine, const Request& request);
Reply libre_languages(Engine& engine, const Request& request);
Reply libre_settings(Engine& engine, const Request& request);
Reply sugoi(Engine& engine, const Request& request);

}  // namespace strop::serve

#include "serve/engine.h"

#include "base/error.h"

namespace strop::serve {
namespace {

// The time depends on the guess's length alone.
bool is_key(std::string_view guess, std::string_view key) {
  std::size_t difference = guess.size() ^ key.size();
  for (std::size_t i = 0; i < guess.size(); ++i)
    difference |= static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  return difference == 0;
}

}  // namespace

Engine::Engine(Model served, const Options& settings)
    : model(std::move(served)), options(settings), turns(options.max_queue) {
  const TranslateOptions& defaults = options.translation;
  if (model.is_encoder_decoder()) {
    known_languages = languages(model);
    // Without a target here, each request may bring its own.
    if (!defaults.to.empty()) translate(model, std::vector<std::string>(1), translate_options());
    return;
  }
  if (!defaults.prefix.empty() || !defaults.from.empty() || !defaults.to.empty() || defaults.beams != 0 ||
      defaults.max_tokens != 0 || !defaults.split_sentences) {
    fail("{} is not a translation model, so --prefix, --from, --to, --beams, -n and --no-split do not apply",
         options.name);
  }
  const Tokenizer& tokenizer = model.tokenizer();
  try {
    chat_template.emplace(tokenizer);
  } catch (const Error& error) {
    chat_problem = error.what();
  }
}

TranslateOptions Engine::translate_options() const {
  TranslateOptions result = options.translation;
  // For a model that names no languages, they only tell clients what it does.
  if (known_languages.sources.empty()) result.from.clear();
  if (known_languages.targets.empty()) result.to.clear();
  return result;
}

void Engine::authorize(const Request& request, std::string_view field) const {
  const std::optional<std::string>& key = options.api_key;
  if (!key) return;
  const std::string_view header = request.authorization;
  const bool is_bearer = header.starts_with("Bearer ") || header.starts_with("bearer ");
  if ((is_bearer && is_key(header.substr(header.find(' ') + 1), *key)) || is_key(field, *key)) return;
  throw Refusal(401, "invalid_api_key", "the API key is missing or wrong. Send it as \"Authorization: Bearer KEY\"");
}

Json parse_body(std::string_view body) {
  Json json;
  try {
    json = Json::parse(body, "the request");
  } catch (const Error& error) {
    // Without the advice, which is meant for files.
    const std::string_view message = error.what();
    throw Error(std::string(message.substr(0, message.rfind(". R"))));
  }
  if (!json.is_object()) json.reject("must be a JSON object");
  return json;
}

}  // namespace strop::serve

#include "serve/engine.h"

#include "base/error.h"
#include "chat/sampling_defaults.h"
#include "tokenizer/text_sample.h"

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
    : model(std::move(served)), options(settings), admission(model, options.max_queue) {
  const TranslateOptions& defaults = options.translation;
  if (model.is_encoder_decoder()) {
    known_languages = languages(model);
    // Without a target here, each request may bring its own.
    if (!defaults.to.empty()) translate(model, std::vector<std::string>(1), translate_options());
    return;
  }
  if (!defaults.prefix.empty() || !defaults.from.empty() || !defaults.to.empty() || defaults.beams != 0 ||
      defaults.max_tokens != 0 || !defaults.split_sentences || !defaults.protect.empty() ||
      !defaults.glossary.empty()) {
    fail(
        "{} is not a translation model, so --prefix, --from, --to, --beams, -n, --no-split, --protect and --glossary "
        "do not apply",
        options.name);
  }
  constexpr double kOpenAiTemperature = 1;
  sampling = checkpoint_sampling(model.tokenizer(), kOpenAiTemperature);
  try {
    chat.emplace(model);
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
  if (is_key(key_of(request), *key) || is_key(field, *key)) return;
  throw Refusal(401, "invalid_api_key", "the API key is missing or wrong. Send it as \"Authorization: Bearer KEY\"");
}

void Engine::refuse_oversized(std::string_view prompt) const {
  constexpr std::size_t kQuickBytes = 64 << 10;  // a shorter text is refused later, with its exact count
  // The margin covers what special tokens and the cut may change.
  const std::size_t most = 2 * static_cast<std::size_t>(model.context_length());
  if (prompt.size() <= std::max(kQuickBytes, most) || first_tokens(model.tokenizer(), prompt, most).size() <= most)
    return;
  throw Refusal(400, "context_length_exceeded",
                fmt::format("the prompt has over {} tokens, but the model's context holds {}. Shorten it", most,
                            model.context_length()));
}

std::string_view key_of(const Request& request) {
  const std::string_view header = request.authorization;
  const bool is_bearer = header.starts_with("Bearer ") || header.starts_with("bearer ");
  return is_bearer ? header.substr(header.find(' ') + 1) : std::string_view();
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

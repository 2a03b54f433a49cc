#include "serve/call.h"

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

void authorize(const Options& options, const Request& request, std::string_view field) {
  const std::optional<std::string>& key = options.api_key;
  if (!key || is_key(key_of(request), *key) || is_key(request.api_key, *key) || is_key(field, *key)) return;
  throw Refusal(401, "invalid_api_key",
                "the API key is missing or wrong. Send it as \"Authorization: Bearer KEY\" or \"X-Api-Key: KEY\"");
}

std::string_view key_of(const Request& request) {
  const std::string_view header = request.authorization;
  const bool is_bearer = header.starts_with("Bearer ") || header.starts_with("bearer ");
  return is_bearer ? header.substr(header.find(' ') + 1) : std::string_view(request.api_key);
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

const ServedModel& Call::use_model(std::string_view name, std::span<const ModelKind> kinds) {
  const ModelListing& listing = engine.catalog.find(name, kinds);
  tally.model = listing.name;
  try {
    served_ = engine.catalog.borrow(listing, request.poll);
  } catch (const Error& error) {
    throw Refusal(503, "model_not_loaded", error.what());
  }
  return *served_;
}

void Call::admit() {
  if (!place_) place_.emplace(engine.catalog.admission(served_->listing));
  if (checking_) checking_.unlock();
}

}  // namespace strop::serve

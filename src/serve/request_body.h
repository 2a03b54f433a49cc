#pragma once

#include <variant>

#include "base/ordered_json.h"
#include "serve/call.h"

// What the readers of the protocols' requests share.
namespace strop::serve {

/// An option that is not supported, with the values that leave it off, as JSON between spaces.
struct SwitchedOff {
  std::string_view key;
  std::string_view values;
};

/// A request's JSON object. It refers to the request.
class Body {
 public:
  using Step = std::variant<std::string_view, std::size_t>;

  explicit Body(const Request& request) : text_(request.body), json_(parse_body(request.body)) {}

  Json operator[](std::string_view key) const { return json_[key]; }
  /// The first of these members that is not null, or else the first.
  Json any_of(std::initializer_list<std::string_view> keys) const;
  /// The JSON text of a value, with its keys in the client's order, which a model follows.
  std::string verbatim(std::initializer_list<Step> path) const;
  /// Throws Refusal for an option that might change the answer and would be ignored. `known` has words between spaces.
  void refuse_other_keys(std::initializer_list<std::string_view> known, std::span<const SwitchedOff> off) const;

 private:
  std::string_view text_;
  Json json_;
  mutable std::optional<OrderedJson> ordered_;
};

/// The keys that read_sampling reads.
inline constexpr std::string_view kSamplingKeys =
    " temperature top_p top_k min_p seed logit_bias presence_penalty frequency_penalty repetition_penalty"
    " repeat_penalty min_tokens ";
/// For billing, routing and caches elsewhere, and hints that only a provider's own models were trained on.
inline constexpr std::string_view kKeysWithoutEffect =
    " user metadata client_metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention"
    " prompt_cache_options cache_prompt cache_control prediction verbosity keep_alive id_slot timings_per_token"
    " return_progress ";

/// `words` has a space on both sides of each.
bool lists(std::string_view words, std::string_view word);
[[noreturn]] void refuse_option(std::string_view name, std::string_view where = "");

GenerateOptions read_sampling(const Body& body, const GenerateOptions& defaults);
/// -1 is no limit.
int read_token_limit(const Json& limit, int fallback = -1);
std::vector<std::string> read_stops(const Json& stop);
/// A string, or a list of text parts, which are joined with newlines.
std::string read_text(const Json& content);
/// One of `known`, with "developer" as "system".
std::string read_role(const Json& role, std::string_view known);
/// Without a choice.
ToolOptions read_tools(const Body& body);
/// `tools`, `tool_choice` and `parallel_tool_calls`, as either of OpenAI's chat protocols has them.
ToolOptions read_openai_tools(const Body& body);
/// The schema that one of OpenAI's formats asks for. `schema_text` gives that of the type json_schema.
std::optional<std::string> read_format(const Json& format, const std::function<std::string()>& schema_text);

}  // namespace strop::serve

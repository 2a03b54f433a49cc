#include "serve/request_body.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>

#include "base/error.h"

namespace strop::serve {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr std::size_t kMostStops = 16;
constexpr std::size_t kLongestStop = 256;

std::vector<TokenScore> read_logit_bias(const Json& table) {
  std::vector<TokenScore> biases;
  if (table.is_null()) return biases;
  table.for_each_member([&](const std::string& key, const Json& bias) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) table.reject("must have token ids as its keys");
    if (std::abs(bias.number()) > 100) bias.reject("must be from -100 to 100");
    biases.push_back({id, static_cast<float>(bias.number())});
  });
  return biases;
}

// The chat protocol wraps in a member what the other has in the object itself.
Json unwrapped(const Json& object, std::string_view key) { return object[key].is_null() ? object : object[key]; }

ToolChoice read_tool_mode(const Json& mode) {
  const std::string word = mode.string_or("auto");
  if (!lists(" auto none required ", word)) mode.reject("must be auto, none or required");
  return word == "auto" ? ToolChoice::kAuto : word == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
}

}  // namespace

Json Body::any_of(std::initializer_list<std::string_view> keys) const {
  const auto* given = std::ranges::find_if(keys, [&](std::string_view key) { return !json_[key].is_null(); });
  return json_[given == keys.end() ? *keys.begin() : *given];
}

std::string Body::verbatim(std::initializer_list<Step> path) const {
  if (!ordered_) ordered_ = OrderedJson::parse(text_, "the request");
  const OrderedJson* value = &*ordered_;
  for (const Step& step : path) {
    if (const auto* index = std::get_if<std::size_t>(&step)) {
      value = *index < value->items.size() ? &value->items[*index] : nullptr;
    } else {
      value = value->find(std::get<std::string_view>(step));
    }
    if (value == nullptr) fail("the request: {} is missing", std::get<std::string_view>(*std::rbegin(path)));
  }
  return value->dump();
}

void Body::refuse_other_keys(std::initializer_list<std::string_view> known, std::span<const SwitchedOff> off) const {
  json_.for_each_member([&](const std::string& key, const Json& value) {
    if (value.is_null() || std::ranges::any_of(known, [&](std::string_view words) { return lists(words, key); }))
      return;
    const auto feature = std::ranges::find(off, key, &SwitchedOff::key);
    if (feature == off.end() || !lists(feature->values, value.dump())) refuse_option(key);
  });
}

bool lists(std::string_view words, std::string_view word) {
  return word.find(' ') == std::string_view::npos && words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

void refuse_option(std::string_view name, std::string_view where) {
  throw Refusal(400, "unsupported_parameter", fmt::format("{:.80} is not supported{}. Leave it out", name, where));
}

GenerateOptions read_sampling(const Body& body, const GenerateOptions& defaults) {
  GenerateOptions options;
  options.min_tokens = body["min_tokens"].integer_or(0, 0, kLargestInt);
  options.temperature = body["temperature"].number_or(defaults.temperature);
  // Some clients switch it off with -1.
  options.top_k = std::max(0, body["top_k"].integer_or(defaults.top_k, -1, kLargestInt));
  options.top_p = body["top_p"].number_or(defaults.top_p);
  options.min_p = body["min_p"].number_or(defaults.min_p);
  if (const Json penalty = body.any_of({"repetition_penalty", "repeat_penalty"}); !penalty.is_null())
    options.repetition_penalty = penalty.number();
  options.presence_penalty = body["presence_penalty"].number_or(0);
  options.frequency_penalty = body["frequency_penalty"].number_or(0);
  if (const Json seed = body["seed"]; !seed.is_null()) options.seed = static_cast<std::uint64_t>(seed.integer());
  options.logit_bias = read_logit_bias(body["logit_bias"]);
  return options;
}

int read_token_limit(const Json& limit, int fallback) {
  const int tokens = limit.integer_or(fallback, -1, kLargestInt);
  return tokens < 0 ? kLargestInt : tokens;
}

std::vector<std::string> read_stops(const Json& stop) {
  if (stop.is_null()) return {};
  if (stop.is_array() && stop.size() > kMostStops) stop.reject(fmt::format("has more than {} strings", kMostStops));
  std::vector<std::string> stops;
  for (const Json& entry : stop.is_array() ? stop.elements() : std::vector{stop}) {
    if (entry.string().size() > kLongestStop) entry.reject(fmt::format("is longer than {} bytes", kLongestStop));
    if (!entry.string().empty()) stops.push_back(entry.string());
  }
  return stops;
}

std::string read_text(const Json& content) {
  if (!content.is_array()) return content.string();
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const Json part = content.at(i);
    const std::string& type = part["type"].string();
    if (!lists(" text input_text output_text reasoning_text summary_text refusal ", type))
      refuse_option("content of type " + type);
    text += (i == 0 ? "" : "\n") + part[type == "refusal" ? "refusal" : "text"].string();
  }
  return text;
}

std::string read_role(const Json& role, std::string_view known) {
  if (!lists(known, role.string())) role.reject(fmt::format("must be one of:{}", known.substr(0, known.size() - 1)));
  return role.string() == "developer" ? "system" : role.string();
}

ToolOptions read_tools(const Body& body) {
  if (body["tools"].is_null() || body["tools"].size() == 0) return {};
  return {.tools = tools_from_json(body.verbatim({"tools"}))};
}

ToolOptions read_openai_tools(const Body& body) {
  ToolOptions options = read_tools(body);
  options.is_parallel = body["parallel_tool_calls"].boolean_or(true);
  const Json choice = body["tool_choice"];
  if (!choice.is_object()) {
    options.choice = read_tool_mode(choice);
  } else if (choice["type"].string() == "function") {
    options.choice = ToolChoice::kRequired;
    options.only = unwrapped(choice, "function")["name"].string();
  } else if (choice["type"].string() == "allowed_tools") {
    const Json allowed = unwrapped(choice, "allowed_tools");
    options.choice = read_tool_mode(allowed["mode"]);
    std::set<std::string> names;
    for (const Json& tool : allowed["tools"].elements()) names.insert(unwrapped(tool, "function")["name"].string());
    std::erase_if(options.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
    if (options.tools.size() < names.size()) allowed["tools"].reject("names a tool that is not among the tools");
  } else {
    choice["type"].reject("must be function or allowed_tools");
  }
  return options;
}

std::optional<std::string> read_format(const Json& format, const std::function<std::string()>& schema_text) {
  const std::string type = format.is_null() ? "text" : format["type"].string();
  if (type == "text") return std::nullopt;
  if (type == "json_schema") return schema_text();
  if (type != "json_object") format["type"].reject("must be text, json_object or json_schema");
  if (!format["schema"].is_null()) format["schema"].reject("needs the type json_schema");
  return R"({"type":"object"})";
}

}  // namespace strop::serve

#include "serve/openai_request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/error.h"
#include "base/json_writer.h"
#include "generate/sampler.h"

namespace strop::serve {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr int kMostChoices = 128;
constexpr int kMostTopLogprobs = 20;
constexpr std::size_t kMostStops = 16;
constexpr std::size_t kLongestStop = 256;

// Lists of words, each with a space on both sides.
constexpr std::string_view kSharedKeys =
    " stream stream_options n max_tokens temperature top_p top_k min_p seed stop logprobs logit_bias presence_penalty"
    " frequency_penalty repetition_penalty min_tokens ";
constexpr std::string_view kChatKeys = " messages max_completion_tokens top_logprobs chat_template_kwargs ";
constexpr std::string_view kKeysWithoutEffect =
    " model user metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention cache_prompt"
    " prediction parallel_tool_calls ";

// Features that are not supported, with the values that leave them off.
constexpr std::pair<std::string_view, std::string_view> kSwitchedOff[] = {
    {"tools", " [] "},
    {"functions", " [] "},
    {"tool_choice", R"( "none" "auto" )"},
    {"function_call", R"( "none" "auto" )"},
    {"response_format", R"( {"type":"text"} )"},
    {"modalities", R"( ["text"] )"},
    {"echo", " false "},
    {"best_of", " 1 "},
    {"suffix", R"( "" )"},
};

bool lists(std::string_view words, std::string_view word) {
  return word.find(' ') == std::string_view::npos && words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

[[noreturn]] void refuse_option(std::string_view name, std::string_view where = "") {
  throw Refusal(400, "unsupported_parameter", fmt::format("{:.80} is not supported{}. Leave it out", name, where));
}

void refuse_other_keys(const Json& body, bool is_chat) {
  body.for_each_member([&](const std::string& key, const Json& value) {
    if (value.is_null() || lists(kSharedKeys, key) || lists(kKeysWithoutEffect, key)) return;
    if (is_chat ? lists(kChatKeys, key) : key == "prompt") return;
    for (const auto& [feature, off] : kSwitchedOff) {
      if (key == feature && lists(off, value.dump())) return;
    }
    refuse_option(key);
  });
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

std::optional<int> read_logprobs(const Json& body, bool is_chat) {
  const Json count = body[is_chat ? "top_logprobs" : "logprobs"];
  if (!is_chat)
    return count.is_null() || count.dump() == "false" ? std::nullopt
                                                      : std::optional(count.integer(0, kMostTopLogprobs));
  const int likeliest = count.integer_or(0, 0, kMostTopLogprobs);
  if (body["logprobs"].boolean_or(false)) return likeliest;
  if (likeliest > 0) count.reject("needs logprobs to be true");
  return std::nullopt;
}

GenerateOptions read_options(const Json& body, bool is_chat, const GenerateOptions& sampling, int default_max_tokens) {
  const Json limit = body[body["max_completion_tokens"].is_null() ? "max_tokens" : "max_completion_tokens"];
  GenerateOptions options;
  options.max_tokens = limit.integer_or(default_max_tokens, 0, kLargestInt);
  options.min_tokens = body["min_tokens"].integer_or(0, 0, kLargestInt);
  options.temperature = body["temperature"].number_or(sampling.temperature);
  // Some clients switch it off with -1.
  options.top_k = std::max(0, body["top_k"].integer_or(sampling.top_k, -1, kLargestInt));
  options.top_p = body["top_p"].number_or(sampling.top_p);
  options.min_p = body["min_p"].number_or(sampling.min_p);
  if (const Json penalty = body["repetition_penalty"]; !penalty.is_null())
    options.repetition_penalty = penalty.number();
  options.presence_penalty = body["presence_penalty"].number_or(0);
  options.frequency_penalty = body["frequency_penalty"].number_or(0);
  if (const Json seed = body["seed"]; !seed.is_null()) options.seed = static_cast<std::uint64_t>(seed.integer());
  options.stop = read_stops(body["stop"]);
  options.logit_bias = read_logit_bias(body["logit_bias"]);
  options.logprobs = read_logprobs(body, is_chat);
  strop::check_options(options);
  return options;
}

// A translation is a search, so what only shapes sampling has nothing to act on.
void refuse_for_translation(const Completion& completion, const Json& body) {
  const GenerateOptions& options = completion.options;
  const std::pair<const char*, bool> uses[] = {
      {"n", completion.choices_per_prompt != 1},
      {"logprobs", options.logprobs.has_value()},
      {"logit_bias", !options.logit_bias.empty()},
      {"min_tokens", options.min_tokens != 0},
      {"presence_penalty", options.presence_penalty != 0},
      {"frequency_penalty", options.frequency_penalty != 0},
      {"repetition_penalty", options.repetition_penalty.value_or(1) != 1},
      {"chat_template_kwargs", !body["chat_template_kwargs"].is_null()},
  };
  for (const auto& [name, is_used] : uses) {
    if (is_used) refuse_option(name, " with a translation model");
  }
}

std::string read_content(const Json& content) {
  if (!content.is_array()) return content.string();
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const Json part = content.at(i);
    if (part["type"].string() != "text") refuse_option("content of type " + part["type"].string());
    text += (i == 0 ? "" : "\n") + part["text"].string();
  }
  return text;
}

std::string read_role(const Json& message) {
  for (const char* key : {"tool_calls", "function_call", "audio"}) {
    if (!message[key].is_null() && message[key].dump() != "[]") refuse_option(fmt::format("a message's {}", key));
  }
  const std::string& role = message["role"].string();
  if (!lists(" system developer user assistant ", role))
    message["role"].reject("must be system, developer, user or assistant");
  return role == "developer" ? "system" : role;
}

std::string last_user_message(const Json& messages) {
  std::optional<std::string> text;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (read_role(messages.at(i)) == "user") text = read_content(messages.at(i)["content"]);
  }
  if (!text) messages.reject("has no user message to translate");
  return *text;
}

std::vector<TokenId> chat_prompt(const ServedModel& served, const Json& body) {
  const Json extra = body["chat_template_kwargs"];
  const Json continues = extra["continue_final_message"];
  const bool opens_turn = !continues.is_string() && !continues.boolean_or(false);
  Report variables = Report::record().add("add_generation_prompt", opens_turn);
  if (!extra.is_null()) {
    extra.for_each_member([&](const std::string& key, const Json& value) {
      if (key == "messages") value.reject("cannot replace the request's messages");
      variables.add(key, as_report(value));
    });
  }
  Report messages = Report::list();
  for (const Json& message : body["messages"].elements()) {
    Report turn = Report::record().add("role", read_role(message));
    turn.add("content", read_content(message["content"]));
    for (const char* key : {"name", "reasoning_content", "reasoning"}) {
      if (!message[key].is_null()) turn.add(key, message[key].string());
    }
    messages.push(std::move(turn));
  }
  variables.add("messages", std::move(messages));
  if (!served.chat) throw Refusal(400, "no_chat_template", served.chat_problem + " to /v1/completions");
  return served.chat->chat_template().encode_json(compact_json(variables), {},
                                                  [&](std::string_view text) { served.refuse_oversized(text); });
}

// Each is a text or a list of ids.
std::vector<Json> list_prompts(const Json& prompt, int choices_per_prompt) {
  if (!prompt.is_array() || prompt.size() == 0 || prompt.at(0).is_number()) return {prompt};
  if (prompt.size() * choices_per_prompt > kMostChoices)
    prompt.reject(fmt::format("and n ask for more than {} choices", kMostChoices));
  return prompt.elements();
}

std::vector<TokenId> read_prompt(const Model& model, const Json& prompt) {
  if (!prompt.is_array()) return model.tokenizer().encode(prompt.string());
  if (prompt.size() == 0) prompt.reject("is an empty list");
  std::vector<TokenId> ids;
  for (std::size_t i = 0; i < prompt.size(); ++i) ids.push_back(prompt.at(i).integer(0, model.vocab_size() - 1));
  return ids;
}

}  // namespace

Completion read_completion(const ServedModel& served, const Json& body, bool is_chat) {
  constexpr int kOpenAiCompletionTokens = 16;
  const Model& model = served.model;
  refuse_other_keys(body, is_chat);
  Completion completion{
      .is_chat = is_chat,
      .streams = body["stream"].boolean_or(false),
      .streams_usage = body["stream_options"]["include_usage"].boolean_or(false),
      .choices_per_prompt = body["n"].integer_or(1, 1, kMostChoices),
      .options = read_options(body, is_chat, served.sampling,
                              is_chat || model.is_encoder_decoder() ? kLargestInt : kOpenAiCompletionTokens)};
  const std::vector<Json> prompts =
      is_chat ? std::vector<Json>() : list_prompts(body["prompt"], completion.choices_per_prompt);
  if (model.is_encoder_decoder()) {
    refuse_for_translation(completion, body);
    if (is_chat) completion.sources = {last_user_message(body["messages"])};
    for (const Json& prompt : prompts) completion.sources.push_back(prompt.string());
    return completion;
  }
  if (is_chat) completion.prompts = {chat_prompt(served, body)};
  for (const Json& prompt : prompts) {
    if (prompt.is_string()) served.refuse_oversized(prompt.string());
    completion.prompts.push_back(read_prompt(model, prompt));
    if (std::ssize(completion.prompts.back()) > model.context_length()) break;
  }
  for (const std::vector<TokenId>& ids : completion.prompts) {
    if (std::ssize(ids) > model.context_length()) {
      throw Refusal(400, "context_length_exceeded",
                    fmt::format("the prompt has {} tokens, but the model's context holds {}. Shorten it", ids.size(),
                                model.context_length()));
    }
    // Making a stream computes nothing, and finds what else is wrong before the request joins the queue.
    model.stream(ids, completion.options);
  }
  return completion;
}

}  // namespace strop::serve

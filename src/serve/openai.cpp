// OpenAI's chat completions and completions.
#include "base/error.h"
#include "serve/choices.h"
#include "serve/request_body.h"
#include "serve/routes.h"

namespace strop::serve {
namespace {

constexpr int kMostChoices = 128;
constexpr int kMostTopLogprobs = 20;
// Each takes about a kilobyte until the reply is sent.
constexpr std::size_t kMostWholeLogprobs = 200'000;

constexpr std::string_view kChoiceKeys =
    " model stream stream_options n max_tokens n_predict stop logprobs response_format regex parallel_tool_calls ";
constexpr std::string_view kChatKeys =
    " messages max_completion_tokens top_logprobs chat_template_kwargs tools tool_choice reasoning_effort ";
constexpr SwitchedOff kOffInCompletions[] = {
    {"tools", " [] "},
    {"tool_choice", R"( "none" "auto" )"},
    {"functions", " [] "},
    {"function_call", R"( "none" "auto" )"},
    {"modalities", R"( ["text"] )"},
    {"echo", " false "},
    {"best_of", " 1 "},
    {"suffix", R"( "" )"},
    {"ignore_eos", " false "},
    {"mirostat", " 0 "},
    {"typical_p", " 1 1.0 "},
    {"tfs_z", " 1 1.0 "},
};

Completion read_choice_options(const ServedModel& served, const Body& body, int default_max_tokens) {
  Completion completion{.options = read_sampling(body, served.sampling),
                        .choices_per_prompt = body["n"].integer_or(1, 1, kMostChoices)};
  GenerateOptions& options = completion.options;
  options.max_tokens =
      read_token_limit(body.any_of({"max_completion_tokens", "max_tokens", "n_predict"}), default_max_tokens);
  options.stop = read_stops(body["stop"]);
  options.schema = read_format(body["response_format"], [&] {
    return body.verbatim({"response_format", "json_schema", "schema"});
  });
  if (!body["regex"].is_null()) options.regex = body["regex"].string();
  return completion;
}

Turn read_chat_message(const Json& given) {
  for (const char* key : {"function_call", "audio"}) {
    if (!given[key].is_null()) refuse_option(fmt::format("a message's {}", key));
  }
  Turn turn{.message = {.role = read_role(given["role"], " system developer user assistant tool ")},
            .name = given["name"].string_or("")};
  ChatMessage& message = turn.message;
  if (message.role != "assistant" || !given["content"].is_null()) message.content = read_text(given["content"]);
  message.reasoning = given["reasoning_content"].string_or(given["reasoning"].string_or(""));
  message.tool_call_id = given["tool_call_id"].string_or("");
  if (given["tool_calls"].is_null()) return turn;
  for (const Json& call : given["tool_calls"].elements()) {
    const Json arguments = call["function"]["arguments"];
    message.tool_calls.push_back({.id = call["id"].string_or(""),
                                  .name = call["function"]["name"].string(),
                                  .arguments = arguments.is_object() ? arguments.dump() : arguments.string_or("")});
  }
  return turn;
}

Completion read_chat_request(const ServedModel& served, const Body& body) {
  body.refuse_other_keys({kChoiceKeys, kChatKeys, kSamplingKeys, kKeysWithoutEffect}, kOffInCompletions);
  Completion completion = read_choice_options(served, body, -1);
  const int likeliest = body["top_logprobs"].integer_or(0, 0, kMostTopLogprobs);
  if (body["logprobs"].boolean_or(false)) completion.options.logprobs = likeliest;
  if (likeliest > 0 && !completion.options.logprobs) body["top_logprobs"].reject("needs logprobs to be true");
  completion.tools = read_openai_tools(body);
  Dialogue dialogue{.reasoning_effort = read_effort(body["reasoning_effort"]),
                    .variables = body["chat_template_kwargs"]};
  for (const Json& message : body["messages"].elements()) dialogue.turns.push_back(read_chat_message(message));
  add_dialogue(served, dialogue, completion);
  return completion;
}

// Each is a text or a list of ids.
std::vector<Json> list_prompts(const Json& prompt, int choices_per_prompt) {
  if (!prompt.is_array() || prompt.size() == 0 || prompt.at(0).is_number()) return {prompt};
  if (prompt.size() * choices_per_prompt > kMostChoices)
    prompt.reject(fmt::format("and n ask for more than {} choices", kMostChoices));
  return prompt.elements();
}

std::vector<TokenId> read_prompt(const ServedModel& served, const Json& prompt) {
  if (!prompt.is_array()) {
    served.refuse_oversized(prompt.string());
    return served.model.tokenizer().encode(prompt.string());
  }
  if (prompt.size() == 0) prompt.reject("is an empty list");
  std::vector<TokenId> ids;
  for (std::size_t i = 0; i < prompt.size(); ++i) ids.push_back(prompt.at(i).integer(0, served.model.vocab_size() - 1));
  return ids;
}

Completion read_text_request(const ServedModel& served, const Body& body) {
  constexpr int kOpenAiCompletionTokens = 16;
  const bool translates = served.listing.kind == ModelKind::kTranslation;
  body.refuse_other_keys({kChoiceKeys, " prompt echo ", kSamplingKeys, kKeysWithoutEffect}, kOffInCompletions);
  Completion completion = read_choice_options(served, body, translates ? -1 : kOpenAiCompletionTokens);
  if (const Json count = body["logprobs"]; !count.is_null() && count.dump() != "false")
    completion.options.logprobs = count.integer(0, kMostTopLogprobs);
  const bool echoes = body["echo"].boolean_or(false);
  for (const Json& prompt : list_prompts(body["prompt"], completion.choices_per_prompt)) {
    if (translates) {
      completion.sources.push_back(prompt.string());
    } else if (std::ssize(completion.prompts.emplace_back(read_prompt(served, prompt))) >
               served.model.context_length()) {
      break;
    }
    if (echoes)
      completion.echoes.push_back(prompt.is_string() ? prompt.string()
                                                     : served.model.tokenizer().decode(completion.prompts.back()));
  }
  return completion;
}

// A whole call has the same members as its first piece.
Report call_report(const std::string& id, const std::string& name, const std::string& arguments) {
  Report result = Report::record();
  Report function = Report::record();
  if (!name.empty()) {
    result.add("id", id).add("type", "function");
    function.add("name", name);
  }
  result.add("function", function.add("arguments", arguments));
  return result;
}

// Words one completion's reply, whole or as a stream of chunks.
class ChoicesWriter {
 public:
  ChoicesWriter(Call& call, const ServedModel& served, Completion completion)
      : choices_(call, served, std::move(completion)),
        is_chat_(choices_.completion().is_chat),
        id_(fresh_reply_id(is_chat_ ? "chatcmpl-" : "cmpl-")) {}

  Report whole() {
    Report list = Report::list();
    std::size_t logprobs = 0;
    for (std::size_t index = 0; index < choices_.size(); ++index) {
      Piece all;
      const Outcome outcome = choices_.produce_next([&](const Piece& piece) {
        for (const ScoredToken& token : piece.tokens)
          logprobs += 1 + (token.logprobs ? token.logprobs->likeliest.size() : 0);
        if (logprobs > kMostWholeLogprobs)
          fail("the reply has more than {} logprobs. Ask for a stream", kMostWholeLogprobs);
        all.text += piece.text;
        all.reasoning += piece.reasoning;
        all.tokens.insert(all.tokens.end(), piece.tokens.begin(), piece.tokens.end());
      });
      Report entry = Report::record().add("index", index);
      is_chat_ ? entry.add("message", whole_message(all, outcome)) : entry.add("text", all.text);
      entry.add("logprobs", choices_.completion().options.logprobs ? logprobs_report(all) : Report());
      list.push(finished(std::move(entry), outcome));
    }
    return envelope(is_chat_ ? "chat.completion" : "text_completion", std::move(list)).add("usage", usage());
  }

  void stream(const SendEvent& send, bool with_usage) {
    const char* object = is_chat_ ? "chat.completion.chunk" : "text_completion";
    const auto send_entry = [&](Report entry, bool is_urgent) {
      send({.data = to_json(envelope(object, Report::list().push(std::move(entry)))), .is_urgent = is_urgent});
    };
    for (std::size_t index = 0; index < choices_.size(); ++index) {
      const auto chunk = [&](const Piece& piece, Report delta) {
        Report entry = Report::record().add("index", index);
        is_chat_ ? entry.add("delta", std::move(delta)) : entry.add("text", piece.text);
        entry.add("logprobs", piece.tokens.empty() ? Report() : logprobs_report(piece)).add("finish_reason", {});
        return entry;
      };
      if (is_chat_) send_entry(chunk({}, Report::record().add("role", "assistant").add("content", "")), false);
      const Outcome outcome =
          choices_.produce_next([&](const Piece& piece) { send_entry(chunk(piece, delta_of(piece)), true); });
      send_entry(finished(chunk({}, Report::record()), outcome), false);
    }
    if (with_usage) send({.data = to_json(envelope(object, Report::list()).add("usage", usage()))});
    send({.data = "[DONE]"});
  }

 private:
  static Report whole_message(const Piece& all, const Outcome& outcome) {
    Report message = Report::record().add("role", "assistant");
    message.add("content", all.text.empty() && !outcome.calls.empty() ? Report() : Report(all.text));
    if (!all.reasoning.empty()) message.add("reasoning_content", all.reasoning);
    Report calls = Report::list();
    for (const ToolCall& call : outcome.calls) calls.push(call_report(call.id, call.name, call.arguments));
    if (!outcome.calls.empty()) message.add("tool_calls", std::move(calls));
    return message;
  }

  static Report delta_of(const Piece& piece) {
    Report delta = Report::record();
    if (!piece.text.empty() || (piece.reasoning.empty() && piece.calls.empty())) delta.add("content", piece.text);
    if (!piece.reasoning.empty()) delta.add("reasoning_content", piece.reasoning);
    Report calls = Report::list();
    for (const ToolCallPiece& call : piece.calls)
      calls.push(call_report(call.id, call.name, call.arguments).add("index", call.index));
    if (!piece.calls.empty()) delta.add("tool_calls", std::move(calls));
    return delta;
  }

  // OpenAI has no word for a full context.
  static Report finished(Report entry, const Outcome& outcome) {
    const char* reason = outcome.finish_reason != FinishReason::kStop ? "length"
                         : outcome.calls.empty()                      ? "stop"
                                                                      : "tool_calls";
    add_losses(outcome, entry.add("finish_reason", reason));
    return entry;
  }

  Report logprobs_report(const Piece& piece) const {
    return (is_chat_ ? chat_logprobs : completion_logprobs)(choices_.served().model.tokenizer(), piece.tokens);
  }

  Report envelope(const char* object, Report list) const {
    Report result = Report::record();
    result.add("id", id_)
        .add("object", object)
        .add("created", created_)
        .add("model", choices_.served().listing.name)
        .add("choices", std::move(list));
    return result;
  }

  Report usage() const {
    const Tally& tally = choices_.tally();
    return Report::record()
        .add("prompt_tokens", tally.prompt_tokens)
        .add("completion_tokens", tally.output_tokens)
        .add("total_tokens", tally.prompt_tokens + tally.output_tokens)
        .add("prompt_tokens_details", Report::record().add("cached_tokens", tally.cached_tokens))
        .add("completion_tokens_details", Report::record().add("reasoning_tokens", tally.reasoning_tokens));
  }

  Choices choices_;
  bool is_chat_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

Reply answer_with_choices(Call& call, Completion (*read)(const ServedModel&, const Body&)) {
  std::optional<Body> body(call.request);
  const ServedModel& served = call.use_model((*body)["model"].string_or(""), kGenerators);
  const bool streams = (*body)["stream"].boolean_or(false);
  const bool with_usage = (*body)["stream_options"]["include_usage"].boolean_or(false);
  Completion completion = read(served, *body);
  // Parsed, it is large, and the request may now wait long.
  body.reset();
  const auto writer = std::make_shared<ChoicesWriter>(call, served, std::move(completion));
  if (!streams) return reply_with(writer->whole());
  return {.events = [writer, with_usage](const SendEvent& send) { writer->stream(send, with_usage); }};
}

}  // namespace

Reply chat_completions(Call& call) { return answer_with_choices(call, read_chat_request); }
Reply completions(Call& call) { return answer_with_choices(call, read_text_request); }

}  // namespace strop::serve

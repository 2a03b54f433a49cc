// Anthropic's Messages protocol.
#include "base/error.h"
#include "base/json_writer.h"
#include "serve/blocks.h"
#include "serve/request_body.h"
#include "serve/routes.h"

namespace strop::serve {
namespace {

constexpr std::string_view kMessageKeys =
    " model messages system max_tokens stop_sequences stream tools tool_choice thinking output_config output_format"
    " chat_template_kwargs ";
// A prompt that `context_management` would shorten to fit is refused.
constexpr std::string_view kAnthropicKeysWithoutEffect =
    " speed inference_geo diagnostics user_profile_id workspace_id context_management ";
constexpr SwitchedOff kOffInMessages[] = {{"mcp_servers", " [] "}};

void read_content_blocks(const Body& body, std::size_t index, Dialogue& dialogue) {
  const Json message = body["messages"].at(index);
  const std::string role = read_role(message["role"], " user assistant system ");
  const Json content = message["content"];
  if (!content.is_array()) {
    dialogue.say(role, content.string());
    return;
  }
  for (std::size_t i = 0; i < content.size(); ++i) {
    const Json block = content.at(i);
    const std::string& type = block["type"].string();
    if (type == "text") {
      dialogue.say(role, block["text"].string());
    } else if (type == "thinking" && role == "assistant") {
      dialogue.say(role, "").reasoning += block["thinking"].string();
    } else if (type == "tool_use" && role == "assistant") {
      dialogue.say(role, "").tool_calls.push_back(
          {.id = block["id"].string(),
           .name = block["name"].string(),
           .arguments = body.verbatim({"messages", index, "content", i, "input"})});
    } else if (type == "tool_result" && role == "user") {
      // Templates have no other place for the sign.
      const std::string sign = block["is_error"].boolean_or(false) ? "Error: " : "";
      dialogue.say("tool", sign + (block["content"].is_null() ? "" : read_text(block["content"]))).tool_call_id =
          block["tool_use_id"].string();
    } else if (type != "redacted_thinking") {
      refuse_option("content of type " + type, fmt::format(" in a message of the {}", role));
    }
  }
}

ToolOptions read_anthropic_tools(const Body& body) {
  ToolOptions options = read_tools(body);
  const Json choice = body["tool_choice"];
  const std::string type = choice.is_null() ? "auto" : choice["type"].string();
  if (!lists(" auto any tool none ", type)) choice["type"].reject("must be auto, any, tool or none");
  options.choice = type == "auto" ? ToolChoice::kAuto : type == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  if (type == "tool") options.only = choice["name"].string();
  options.is_parallel = !choice["disable_parallel_tool_use"].boolean_or(false);
  return options;
}

Completion read_message_request(const ServedModel& served, const Body& body) {
  body.refuse_other_keys({kMessageKeys, kSamplingKeys, kKeysWithoutEffect, kAnthropicKeysWithoutEffect},
                         kOffInMessages);
  Completion completion{
      .options = read_sampling(body, served.sampling), .tools = read_anthropic_tools(body), .names_its_stop = true};
  GenerateOptions& options = completion.options;
  options.max_tokens = read_token_limit(body["max_tokens"]);
  options.stop = read_stops(body["stop_sequences"]);
  options.schema = body["output_format"].is_null()
                       ? read_format(body["output_config"]["format"],
                                     [&] {
                                       return body.verbatim({"output_config", "format", "schema"});
                                     })
                       : read_format(body["output_format"], [&] {
                           return body.verbatim({"output_format", "schema"});
                         });
  Dialogue dialogue{.reasoning_effort = read_effort(body["output_config"]["effort"]),
                    .variables = body["chat_template_kwargs"]};
  if (!body["thinking"].is_null()) dialogue.thinks = body["thinking"]["type"].string() != "disabled";
  if (const std::string text = body["system"].is_null() ? "" : read_text(body["system"]); !text.empty())
    dialogue.say("system", text);
  for (std::size_t i = 0; i < body["messages"].size(); ++i) read_content_blocks(body, i, dialogue);
  const ChatMessage* last = dialogue.turns.empty() ? nullptr : &dialogue.turns.back().message;
  dialogue.continues_last_turn = last != nullptr && last->role == "assistant" && last->tool_calls.empty();
  add_dialogue(served, dialogue, completion);
  return completion;
}

// A call's arguments keep the model's order of keys.
Report ordered_report(const OrderedJson& value) {
  if (value.is(OrderedJson::Kind::kString)) return value.text;
  if (!value.is(OrderedJson::Kind::kArray) && !value.is(OrderedJson::Kind::kObject))
    return as_report(Json::parse(value.text, "a call"));
  Report result = value.is(OrderedJson::Kind::kArray) ? Report::list() : Report::record();
  for (std::size_t i = 0; i < value.items.size(); ++i)
    value.is(OrderedJson::Kind::kArray) ? result.push(ordered_report(value.items[i]))
                                        : result.add(value.keys[i], ordered_report(value.items[i]));
  return result;
}

class MessageWriter : BlockListener {
 public:
  MessageWriter(Call& call, const ServedModel& served, Completion completion)
      : choices_(call, served, std::move(completion)) {}

  Report whole() {
    const BlockReply reply = produce_blocks(choices_, nullptr);
    Report content = Report::list();
    for (const Block& block : reply.blocks) {
      if (block.kind != Block::Kind::kCall || !block.is_cut) content.push(content_block(block));
    }
    return ending(message().add("content", std::move(content)), reply.outcome);
  }

  void stream(const SendEvent& send) {
    send_ = &send;
    const Outcome outcome = produce_blocks(choices_, this).outcome;
    emit("message_delta", Report::record().add("delta", ending(Report::record(), outcome)).add("usage", usage()));
    emit("message_stop", Report::record());
  }

 private:
  void open(std::size_t index, const Block& block) override {
    // Only now is it known how much of the prompt was cached.
    if (index == 0) emit("message_start", Report::record().add("message", message()));
    emit("content_block_start", Report::record().add("index", index).add("content_block", content_block(block)));
  }

  void extend(std::size_t index, const Block& block, const std::string& more) override {
    const auto [type, key] = block.kind == Block::Kind::kText        ? std::pair("text_delta", "text")
                             : block.kind == Block::Kind::kReasoning ? std::pair("thinking_delta", "thinking")
                                                                     : std::pair("input_json_delta", "partial_json");
    const Report delta = Report::record().add("type", type).add(key, more);
    emit("content_block_delta", Report::record().add("index", index).add("delta", delta), true);
  }

  void close(std::size_t index, const Block& /*block*/) override {
    emit("content_block_stop", Report::record().add("index", index));
  }

  void emit(const char* type, Report members, bool is_urgent = false) const {
    (*send_)({.name = type, .data = to_json(members.add("type", type)), .is_urgent = is_urgent});
  }

  static Report content_block(const Block& block) {
    Report result = Report::record();
    if (block.kind == Block::Kind::kText) return result.add("type", "text").add("text", block.text);
    if (block.kind == Block::Kind::kReasoning)
      return result.add("type", "thinking").add("thinking", block.text).add("signature", "");
    const Report input =
        block.text.empty() ? Report::record() : ordered_report(OrderedJson::parse(block.text, "a call"));
    return result.add("type", "tool_use").add("id", block.call_id).add("name", block.name).add("input", input);
  }

  static Report ending(Report record, const Outcome& outcome) {
    const char* reason = outcome.finish_reason == FinishReason::kLength    ? "max_tokens"
                         : outcome.finish_reason == FinishReason::kContext ? "model_context_window_exceeded"
                         : !outcome.calls.empty()                          ? "tool_use"
                         : outcome.stop_string                             ? "stop_sequence"
                                                                           : "end_turn";
    add_losses(outcome, record.add("stop_reason", reason).add("stop_sequence", outcome.stop_string));
    return record;
  }

  Report message() const {
    return Report::record()
        .add("id", fresh_reply_id("msg_"))
        .add("type", "message")
        .add("role", "assistant")
        .add("model", choices_.served().listing.name)
        .add("content", Report::list())
        .add("stop_reason", {})
        .add("stop_sequence", {})
        .add("usage", usage());
  }

  // Here the input's count leaves out what was cached.
  Report usage() const {
    const Tally& tally = choices_.tally();
    return Report::record()
        .add("input_tokens", tally.prompt_tokens - tally.cached_tokens)
        .add("cache_read_input_tokens", tally.cached_tokens)
        .add("cache_creation_input_tokens", 0)
        .add("output_tokens", tally.output_tokens);
  }

  Choices choices_;
  const SendEvent* send_ = nullptr;
};

}  // namespace

Reply anthropic_messages(Call& call) {
  std::optional<Body> body(call.request);
  const ServedModel& served = call.use_model((*body)["model"].string_or(""), kGenerators);
  const bool streams = (*body)["stream"].boolean_or(false);
  Completion completion = read_message_request(served, *body);
  body.reset();
  const auto writer = std::make_shared<MessageWriter>(call, served, std::move(completion));
  if (!streams) return reply_with(writer->whole());
  return {.events = [writer](const SendEvent& send) { writer->stream(send); },
          .failure_event = [](const Refusal&,
                              std::string error) { return Event{.name = "error", .data = std::move(error)}; }};
}

Reply anthropic_count_tokens(Call& call) {
  constexpr ModelKind kKinds[] = {ModelKind::kText};
  const Body body(call.request);
  const Completion completion = read_message_request(call.use_model(body["model"].string_or(""), kKinds), body);
  return reply_with(Report::record().add("input_tokens", completion.prompts.front().size()));
}

}  // namespace strop::serve

// OpenAI's Responses protocol, without stored state.
#include "base/error.h"
#include "base/json_writer.h"
#include "serve/blocks.h"
#include "serve/request_body.h"
#include "serve/routes.h"

namespace strop::serve {
namespace {

// `max_tool_calls` limits only a provider's own tools, and a prompt that `truncation` would shorten is refused.
constexpr std::string_view kResponseKeys =
    " model input instructions stream stream_options max_output_tokens text reasoning tools tool_choice"
    " parallel_tool_calls include chat_template_kwargs max_tool_calls truncation ";
constexpr SwitchedOff kOffInResponses[] = {
    {"background", " false "}, {"top_logprobs", " 0 "}, {"context_management", " [] "}};

[[noreturn]] void refuse_stored_state(std::string_view name) {
  throw Refusal(
      400, "unsupported_parameter",
      fmt::format("{} is not supported, because the server stores no responses. Send the whole conversation as input",
                  name));
}

void read_input_item(const Json& item, Dialogue& dialogue) {
  const std::string type = item["type"].string_or("message");
  if (type == "message") {
    dialogue.say(read_role(item["role"], " system developer user assistant "), read_text(item["content"]));
  } else if (type == "reasoning") {
    const Json text = item["content"].is_null() || item["content"].size() == 0 ? item["summary"] : item["content"];
    if (!text.is_null()) dialogue.say("assistant", "").reasoning += read_text(text);
  } else if (type == "function_call") {
    dialogue.say("assistant", "")
        .tool_calls.push_back(
            {.id = item["call_id"].string(), .name = item["name"].string(), .arguments = item["arguments"].string()});
  } else if (type == "function_call_output") {
    dialogue.say("tool", read_text(item["output"])).tool_call_id = item["call_id"].string();
  } else if (type == "item_reference") {
    refuse_stored_state("an item_reference");
  } else {
    refuse_option("input of type " + type);
  }
}

Completion read_response_request(const ServedModel& served, const Body& body) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (!body[key].is_null()) refuse_stored_state(key);
  }
  body.refuse_other_keys({kResponseKeys, kSamplingKeys, kKeysWithoutEffect}, kOffInResponses);
  for (std::size_t i = 0; !body["include"].is_null() && i < body["include"].size(); ++i) {
    if (body["include"].at(i).string() == "message.output_text.logprobs")
      refuse_option("message.output_text.logprobs", " on this route");
  }
  Completion completion{.options = read_sampling(body, served.sampling), .tools = read_openai_tools(body)};
  completion.options.max_tokens = read_token_limit(body["max_output_tokens"]);
  completion.options.schema = read_format(body["text"]["format"], [&] {
    return body.verbatim({"text", "format", "schema"});
  });
  Dialogue dialogue{.reasoning_effort = read_effort(body["reasoning"]["effort"]),
                    .variables = body["chat_template_kwargs"]};
  if (const std::string text = body["instructions"].string_or(""); !text.empty()) dialogue.say("system", text);
  if (const Json input = body["input"]; input.is_array()) {
    for (const Json& item : input.elements()) read_input_item(item, dialogue);
  } else {
    dialogue.say("user", input.string());
  }
  add_dialogue(served, dialogue, completion);
  return completion;
}

// The members of a response that repeat its request.
Report repeated_settings(const Body& body, const Completion& completion) {
  Report settings = Report::record()
                        .add("temperature", completion.options.temperature)
                        .add("top_p", completion.options.top_p)
                        .add("parallel_tool_calls", completion.tools.is_parallel)
                        .add("tools", Report::list())
                        .add("tool_choice", "auto")
                        .add("store", false);
  for (const char* key :
       {"instructions", "max_output_tokens", "metadata", "reasoning", "text", "tool_choice", "tools"}) {
    if (!body[key].is_null()) settings.add(key, as_report(body[key]));
  }
  return settings;
}

class ResponseWriter : BlockListener {
 public:
  ResponseWriter(Call& call, const ServedModel& served, Completion completion, Report settings)
      : choices_(call, served, std::move(completion)), settings_(std::move(settings)) {}

  Report whole() { return finished(produce_blocks(choices_, nullptr)); }

  void stream(const SendEvent& send) {
    send_ = &send;
    send(event("response.created", Report::record().add("response", response("in_progress"))));
    send(event("response.in_progress", Report::record().add("response", response("in_progress"))));
    const BlockReply reply = produce_blocks(choices_, this);
    const bool is_whole = reply.outcome.finish_reason == FinishReason::kStop;
    send(event(is_whole ? "response.completed" : "response.incomplete",
               Report::record().add("response", finished(reply))));
  }

  // OpenAI's clients raise an exception only for the inner `error`.
  Event failure(const Refusal& refusal) {
    Report error = Report::record().add("code", refusal.code).add("message", refusal.what()).add("param", {});
    return event("error", Report(error).add("error", error));
  }

 private:
  void open(std::size_t index, const Block& block) override {
    send_item("response.output_item.added", index, block, false);
    if (block.kind != Block::Kind::kCall)
      (*send_)(event("response.content_part.added", place(index, block).add("part", part(block))));
  }

  void extend(std::size_t index, const Block& block, const std::string& more) override {
    Event delta = event(names(block).delta, place(index, block).add("delta", more));
    delta.is_urgent = true;
    (*send_)(delta);
  }

  void close(std::size_t index, const Block& block) override {
    if (block.kind == Block::Kind::kCall) {
      (*send_)(event(names(block).done, place(index, block).add("name", block.name).add("arguments", block.text)));
    } else {
      (*send_)(event(names(block).done, place(index, block).add("text", block.text)));
      (*send_)(event("response.content_part.done", place(index, block).add("part", part(block))));
    }
    send_item("response.output_item.done", index, block, true);
  }

  struct Names {
    const char* id_prefix;
    const char* delta;
    const char* done;
  };

  static Names names(const Block& block) {
    if (block.kind == Block::Kind::kText) return {"msg", "response.output_text.delta", "response.output_text.done"};
    if (block.kind == Block::Kind::kReasoning)
      return {"rs", "response.reasoning_text.delta", "response.reasoning_text.done"};
    return {"fc", "response.function_call_arguments.delta", "response.function_call_arguments.done"};
  }

  std::string item_id(std::size_t index, const Block& block) const {
    return fmt::format("{}{}_{}", names(block).id_prefix, id_, index);
  }

  static Report part(const Block& block) {
    if (block.kind == Block::Kind::kReasoning)
      return Report::record().add("type", "reasoning_text").add("text", block.text);
    return Report::record().add("type", "output_text").add("text", block.text).add("annotations", Report::list());
  }

  Report item(std::size_t index, const Block& block, bool has_ended) const {
    Report result = Report::record().add("id", item_id(index, block));
    result.add("status", !has_ended ? "in_progress" : block.is_cut ? "incomplete" : "completed");
    if (block.kind == Block::Kind::kCall)
      return result.add("type", "function_call")
          .add("call_id", block.call_id)
          .add("name", block.name)
          .add("arguments", block.text);
    result.add("content", has_ended ? Report::list().push(part(block)) : Report::list());
    if (block.kind == Block::Kind::kReasoning) return result.add("type", "reasoning").add("summary", Report::list());
    return result.add("type", "message").add("role", "assistant");
  }

  Report place(std::size_t index, const Block& block) const {
    Report result = Report::record().add("item_id", item_id(index, block)).add("output_index", index);
    if (block.kind != Block::Kind::kCall) result.add("content_index", 0);
    if (block.kind == Block::Kind::kText) result.add("logprobs", Report::list());
    return result;
  }

  void send_item(const char* type, std::size_t index, const Block& block, bool has_ended) {
    (*send_)(event(type, Report::record().add("output_index", index).add("item", item(index, block, has_ended))));
  }

  Event event(const char* type, Report members) {
    return {.name = type, .data = to_json(members.add("type", type).add("sequence_number", events_++))};
  }

  Report response(const char* status) const {
    Report result = settings_;
    result.add("id", "resp" + id_)
        .add("object", "response")
        .add("created_at", created_)
        .add("status", status)
        .add("model", choices_.served().listing.name)
        .add("output", Report::list())
        .add("error", {})
        .add("incomplete_details", {});
    return result;
  }

  Report finished(const BlockReply& reply) const {
    const bool is_whole = reply.outcome.finish_reason == FinishReason::kStop;
    Report result = response(is_whole ? "completed" : "incomplete");
    if (!is_whole) result.add("incomplete_details", Report::record().add("reason", "max_output_tokens"));
    Report output = Report::list();
    for (std::size_t i = 0; i < reply.blocks.size(); ++i) output.push(item(i, reply.blocks[i], true));
    const Tally& tally = choices_.tally();
    const Report usage =
        Report::record()
            .add("input_tokens", tally.prompt_tokens)
            .add("input_tokens_details",
                 Report::record().add("cached_tokens", tally.cached_tokens).add("cache_write_tokens", 0))
            .add("output_tokens", tally.output_tokens)
            .add("output_tokens_details", Report::record().add("reasoning_tokens", tally.reasoning_tokens))
            .add("total_tokens", tally.prompt_tokens + tally.output_tokens);
    add_losses(reply.outcome, result.add("output", std::move(output)).add("usage", usage));
    return result;
  }

  Choices choices_;
  Report settings_;
  std::string id_ = fresh_reply_id("_");
  std::time_t created_ = std::time(nullptr);
  const SendEvent* send_ = nullptr;
  int events_ = 0;
};

}  // namespace

Reply responses(Call& call) {
  std::optional<Body> body(call.request);
  const ServedModel& served = call.use_model((*body)["model"].string_or(""), kGenerators);
  const bool streams = (*body)["stream"].boolean_or(false);
  Completion completion = read_response_request(served, *body);
  Report settings = repeated_settings(*body, completion);
  body.reset();
  const auto writer = std::make_shared<ResponseWriter>(call, served, std::move(completion), std::move(settings));
  if (!streams) return reply_with(writer->whole());
  return {.events = [writer](const SendEvent& send) { writer->stream(send); },
          .failure_event = [writer](const Refusal& refusal, const std::string&) { return writer->failure(refusal); }};
}

}  // namespace strop::serve

#include "serve/completion.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_writer.h"
#include "generate/sampler.h"
#include "serve/request_body.h"

namespace strop::serve {
namespace {

Report turn_report(const Turn& turn) {
  const ChatMessage& message = turn.message;
  Report result = Report::record().add("role", message.role).add("content", message.content);
  if (!turn.name.empty()) result.add("name", turn.name);
  if (!message.reasoning.empty())
    result.add("reasoning_content", message.reasoning).add("reasoning", message.reasoning);
  if (!message.tool_call_id.empty()) result.add("tool_call_id", message.tool_call_id);
  if (message.tool_calls.empty()) return result;
  Report calls = Report::list();
  for (const ToolCall& call : message.tool_calls) {
    const Report function = Report::record().add("name", call.name).add("arguments", call.arguments);
    calls.push(Report::record().add("id", call.id).add("type", "function").add("function", function));
  }
  result.add("tool_calls", std::move(calls));
  return result;
}

std::string template_variables(const Dialogue& dialogue) {
  const Json asked = dialogue.variables["continue_final_message"];
  const bool continues = dialogue.continues_last_turn || asked.is_string() || asked.boolean_or(false);
  Report variables = Report::record().add("add_generation_prompt", !continues);
  if (dialogue.continues_last_turn) variables.add("continue_final_message", true);
  if (dialogue.reasoning_effort) variables.add("reasoning_effort", *dialogue.reasoning_effort);
  if (dialogue.thinks || dialogue.reasoning_effort) {
    // Templates know the switch by either name.
    const bool thinks = dialogue.thinks.value_or(dialogue.reasoning_effort != "none");
    variables.add("enable_thinking", thinks).add("thinking", thinks);
  }
  if (!dialogue.variables.is_null()) {
    dialogue.variables.for_each_member([&](const std::string& key, const Json& value) {
      if (key == "messages") value.reject("cannot replace the request's messages");
      variables.add(key, as_report(value));
    });
  }
  Report messages = Report::list();
  for (const Turn& turn : dialogue.turns) messages.push(turn_report(turn));
  return compact_json(variables.add("messages", std::move(messages)));
}

std::string text_to_translate(const Dialogue& dialogue) {
  if (!dialogue.variables.is_null()) refuse_option("chat_template_kwargs", " with a translation model");
  const auto last = std::find_if(dialogue.turns.rbegin(), dialogue.turns.rend(),
                                 [](const Turn& turn) { return turn.message.role == "user"; });
  if (last == dialogue.turns.rend()) fail("the request has no user message to translate");
  return last->message.content;
}

// A translation is a search, so what only shapes sampling has nothing to act on.
void check_translation(const Completion& completion) {
  const GenerateOptions& options = completion.options;
  const std::pair<const char*, bool> uses[] = {
      {"n", completion.choices_per_prompt != 1},
      {"echo", !completion.echoes.empty()},
      {"logprobs", options.logprobs.has_value()},
      {"logit_bias", !options.logit_bias.empty()},
      {"min_tokens", options.min_tokens != 0},
      {"presence_penalty", options.presence_penalty != 0},
      {"frequency_penalty", options.frequency_penalty != 0},
      {"repetition_penalty", options.repetition_penalty.value_or(1) != 1},
      {"tools", !completion.tools.tools.empty() || completion.tools.choice == ToolChoice::kRequired},
      {"structured output", options.schema || options.regex},
  };
  for (const auto& [name, is_used] : uses) {
    if (is_used) refuse_option(name, " with a translation model");
  }
}

}  // namespace

ChatMessage& Dialogue::say(const std::string& role, std::string_view text) {
  if (turns.empty() || turns.back().message.role != role || role == "tool")
    turns.push_back({.message = {.role = role}});
  ChatMessage& message = turns.back().message;
  if (!message.content.empty() && !text.empty()) message.content += '\n';
  message.content += text;
  return message;
}

std::optional<std::string> read_effort(const Json& effort) {
  if (effort.is_null()) return std::nullopt;
  const std::string& word = effort.string();
  if (lists(" none low medium high ", word)) return word;
  if (!lists(" minimal xhigh max ", word)) effort.reject("must be none, minimal, low, medium, high, xhigh or max");
  return word == "minimal" ? "low" : "high";
}

void add_dialogue(const ServedModel& served, const Dialogue& dialogue, Completion& completion) {
  completion.is_chat = true;
  if (served.listing.kind == ModelKind::kTranslation) return completion.sources.push_back(text_to_translate(dialogue));
  const std::string variables = template_variables(dialogue);
  if (!served.chat) throw Refusal(400, "no_chat_template", served.chat_problem + " to /v1/completions");
  // Without the assistant's turns, from which a template may drop the reasoning.
  std::string given;
  for (const Turn& turn : dialogue.turns) given += turn.message.role == "assistant" ? "" : turn.message.content;
  served.refuse_oversized(given);
  completion.prompts = {served.chat->prompt_json(variables, completion.tools)};
}

void check_completion(const ServedModel& served, const Completion& completion) {
  strop::check_options(completion.options);
  if (served.listing.kind == ModelKind::kTranslation) return check_translation(completion);
  // A grammar is left for later, so that it is not built twice.
  GenerateOptions options = completion.options;
  options.schema = options.regex = std::nullopt;
  for (const std::vector<TokenId>& ids : completion.prompts) {
    if (std::ssize(ids) > served.model.context_length()) {
      throw Refusal(400, "context_length_exceeded",
                    fmt::format("the prompt has {} tokens, but the model's context holds {}. Shorten it", ids.size(),
                                served.model.context_length()));
    }
    // Making a stream computes nothing, and finds what else is wrong before the request joins the queue.
    served.model.stream(ids, options);
  }
}

std::string fresh_reply_id(std::string_view prefix) {
  return fmt::format("{}{:08x}{:08x}", prefix, fresh_seed(), fresh_seed());
}

}  // namespace strop::serve

#include "chat/reply_formats.h"

#include <algorithm>

namespace strop {
namespace {

std::vector<ToolFormat> make_tool_formats() {
  const std::string to_json_name = R"(~{~"name"~:~")";
  const std::string after_json_name = R"("~,~"arguments"~:~)";
  const std::string llama_name = R"({"name": ")";
  const std::string llama_typed_name = R"({"type": "function", "name": ")";
  return {
      {.name = "Qwen3.5",
       .signs = {"<tool_call>", "<function=", "<parameter="},
       .openers = {{"<tool_call>", "~<function="}},
       .after_name = {">~"},
       .syntax = ArgumentSyntax::kXml,
       .after_arguments = {"~</tool_call>"},
       .to_next_name = "~<tool_call>~<function="},
      {.name = "Qwen",
       .signs = {"<tool_call>", "\"arguments\":"},
       .openers = {{"<tool_call>", to_json_name}},
       .after_name = {after_json_name},
       .after_arguments = {"~}~</tool_call>"},
       .to_next_name = "~<tool_call>" + to_json_name},
      {.name = "Llama 3",
       .signs = {"<|start_header_id|>", "ipython", "\"parameters\":"},
       .openers = {{.trigger = llama_name, .is_only_at_start = true},
                   {.trigger = llama_typed_name, .is_only_at_start = true},
                   {"<|python_tag|>" + llama_name},
                   {"<|python_tag|>" + llama_typed_name}},
       .after_name = {R"("~,~"parameters"~:~)"},
       .after_arguments = {"~}"},
       .stop_token = "<|eom_id|>"},
      {.name = "Gemma 4",
       .signs = {"<|tool_call>", "<|\"|>"},
       .openers = {{"<|tool_call>", "call:"}},
       .after_name = {""},
       .syntax = ArgumentSyntax::kMarkedStrings,
       .string_mark = "<|\"|>",
       .after_arguments = {"<tool_call|>"},
       .to_next_name = "<|tool_call>call:",
       .stop_token = "<|tool_response>",
       .has_text_in_reasoning = true},
      {.name = "Granite 3",
       .signs = {"<|start_of_role|>", "<|tool_call|>"},
       .openers = {{"<|tool_call|>", "~[" + to_json_name}, {"<tool_call>", "~[" + to_json_name}},
       .after_name = {after_json_name},
       .after_arguments = {"~}"},
       .to_next_name = "~," + to_json_name,
       .after_calls = "~]",
       .has_calls_in_content = true,
       .result_role = "tool_response"},
      {.name = "Mistral",
       .signs = {"[TOOL_CALLS]", "[ARGS]"},
       .openers = {{"[TOOL_CALLS]"}},
       .after_name = {"[ARGS]", "[CALL_ID]#########[ARGS]"},
       .to_next_name = "[TOOL_CALLS]",
       .needs_short_ids = true},
      {.name = "Mistral Nemo",
       .signs = {"[TOOL_CALLS]"},
       .openers = {{"[TOOL_CALLS]", "~[" + to_json_name}},
       .after_name = {after_json_name},
       .after_arguments = {"~}", R"(~,~"id"~:~"#########"~})"},
       .to_next_name = "~," + to_json_name,
       .after_calls = "~]",
       .needs_short_ids = true},
      {.name = "gpt-oss",
       .signs = {"<|channel|>", "<|call|>", "functions."},
       .openers = {{"<|channel|>commentary to=functions."},
                   {"<|channel|>analysis to=functions."},
                   {"<|start|>assistant to=functions."},
                   {.trigger = "to=functions.", .is_only_at_start = true}},
       .after_name = {"~<|constrain|>json<|message|>", " json<|message|>", " code<|message|>", "<|message|>",
                      "<|channel|>commentary~<|constrain|>json<|message|>", "<|channel|>commentary json<|message|>",
                      "<|channel|>commentary<|message|>"},
       .stop_token = "<|call|>",
       .has_text_in_reasoning = true},
  };
}

const std::vector<ToolFormat>& tool_formats() {
  static const std::vector<ToolFormat> all = make_tool_formats();
  return all;
}

}  // namespace

std::span<const ReasoningFormat> reasoning_formats() {
  static const std::vector<ReasoningFormat> all = {
      {.open = "<|channel>", .label = "thought\n", .close = "<channel|>"},  // Gemma 4
      {.open = "<think>", .close = "</think>"},                             // Qwen3, SmolLM3, DeepSeek-R1
      {.open = "[THINK]", .close = "[/THINK]"},                             // Magistral
      {.open = "<|channel|>analysis<|message|>",                            // gpt-oss
       .close = "<|end|><|start|>assistant",
       .answer_open = "<|channel|>final<|message|>",
       .header_marks = {"<|start|>", "<|channel|>", "<|constrain|>"}},
  };
  return all;
}

std::span<const std::string_view> reply_mark_spellings() {
  static constexpr std::string_view kAll[] = {
      "<|channel>",   "<channel|>",  "<think>",      "</think>",      "[THINK]",       "[/THINK]",
      "<|channel|>",  "<|message|>", "<|end|>",      "<|start|>",     "<|constrain|>", "<tool_call>",
      "</tool_call>", "<|\"|>",      "<|tool_call>", "<tool_call|>",  "<|tool_call|>", "[TOOL_CALLS]",
      "[ARGS]",       "[CALL_ID]",   "<|call|>",     "<|python_tag|>"};
  return kAll;
}

const ToolFormat* tool_format_of(std::string_view template_source) {
  // A template may escape its quotes.
  std::string source(template_source);
  std::erase(source, '\\');
  for (const ToolFormat& format : tool_formats()) {
    if (std::ranges::all_of(format.signs,
                            [&](std::string_view sign) { return source.find(sign) != std::string::npos; }))
      return &format;
  }
  return nullptr;
}

std::string tool_format_names() {
  std::string names;
  for (const ToolFormat& format : tool_formats()) names.append(names.empty() ? "" : ", ").append(format.name);
  return names;
}

}  // namespace strop

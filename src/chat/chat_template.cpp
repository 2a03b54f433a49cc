#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "chat/call_history.h"
#include "chat/messages.h"
#include "chat/tools.h"
#include "formats/gguf_file.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"
#include "strop/chat.h"
#include "text/text_file.h"
#include "tokenizer/pipeline.h"

namespace strop {
namespace {

namespace fs = std::filesystem;
using jinja::Members;
using jinja::Type;
using jinja::Value;

// A broken link in the hub cache is a damaged file, not an absent one.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::string read_template_file(const fs::path& path) {
  std::string source = read_stored_text(path);
  // CRLF has become LF already, and the lexer would take a CR before that for part of the same line end.
  std::ranges::replace(source, '\r', '\n');
  return source;
}

// Templates look for these in an earlier answer, where the model wrote them as tokens.
constexpr std::string_view kMarksInAnswers[] = {"<tool_call>", "</tool_call>", "<|channel>", "<channel|>",
                                                "<think>",     "</think>",     "[THINK]",    "[/THINK]"};

Members parse_variables(std::string_view json) {
  const Value given = jinja::from_json(json);
  if (!given.is(Type::kDict)) fail("a chat template's variables must be a JSON object");
  return given.members();
}

}  // namespace

struct ChatTemplate::State {
  struct Parsed {
    std::string origin;
    jinja::Node body;
  };

  explicit State(const Tokenizer& of_model) : tokenizer(of_model), control(tokenizer) {
    jinja::renew_budget();
    put_member(defaults, "tools", Value::none());
    put_member(defaults, "documents", Value::none());
    put_member(defaults, "add_generation_prompt", Value::boolean(false));
    const TokenizerSettings& settings = tokenizer.pipeline().settings;
    for (const auto& [name, token] : settings.named_tokens()) {
      put_member(defaults, name.c_str(), Value::own_string(token.content));
    }
    for (const std::string_view mark : reply_mark_spellings()) {
      const std::optional<TokenId> id = find_added_token(tokenizer, mark);
      if (id) control.add(*id);
      // A special token is never part of a reply's text, so whoever spells one there is not the model.
      if (id && !is_special_token(tokenizer, *id) && std::ranges::count(kMarksInAnswers, mark) > 0)
        reply_marks.emplace_back(mark);
    }
    read_templates(tokenizer.folder(), settings.config());
  }

  void add(const std::string& name, const std::string& origin, std::string_view source) {
    jinja::renew_budget();
    control.add_markers_in(source, tokenizer);
    if (name == "tool_use" || !templates.contains("tool_use")) {
      tool_format = tool_format_of(source);
      reads_calls = tool_format != nullptr || source.find("tool_calls") != std::string_view::npos;
    }
    int line = 1;
    try {
      templates[name] = {origin, jinja::parse(source, line)};
    } catch (const Error& error) {
      fail("{}, line {}: {}. Repair or replace the template, or send a raw prompt", origin, line, error.what());
    }
  }

  void read_templates(const fs::path& folder, const Json& config) {
    const std::string origin =
        (is_gguf_file(folder) ? folder : folder / "tokenizer_config.json").string() + ": chat_template";
    if (const fs::path file = folder / "chat_template.jinja"; is_present(file)) {
      add("default", file.string(), read_template_file(file));
      const fs::path other = folder / "additional_chat_templates" / "tool_use.jinja";
      if (is_present(other)) add("tool_use", other.string(), read_template_file(other));
    } else if (const Json entry = config["chat_template"]; entry.is_array()) {
      for (const Json& named : entry.elements()) {
        const std::string& name = named["name"].string();
        if (name == "default" || name == "tool_use") add(name, origin + " " + name, named["template"].string());
      }
      if (!templates.contains("default"))
        entry.reject("has no template named \"default\". Rename one, or send a raw prompt");
    } else if (!entry.string_or("").empty()) {
      add("default", origin, entry.string());
    }
  }

  Members with_tools(Members variables, const ToolOptions& options) const {
    check_tools(options, tool_format != nullptr);
    if (!reads_calls && has_earlier_calls(variables))
      fail("this model cannot use tools: its chat template would leave out the messages' tool_calls");
    prepare_call_history(variables, tool_format);
    if (!options.tools.empty()) put_member(variables, "tools", jinja::from_json(tools_json(options.tools)));
    return variables;
  }

  MixedText render(const Members& given) const {
    Members variables = defaults;
    for (const auto& [name, value] : given) jinja::set_member(variables, name, value);
    if (const Value* other = member_of(variables, "chat_template"); other != nullptr && other->is_true()) {
      fail("chat_template is not supported. Leave it out");
    }
    prepare_messages(variables, reply_marks);
    const bool continues = tag_final_message(variables);
    const bool for_tools = templates.contains("tool_use") && !member_of(variables, "tools")->is(Type::kNone);
    const Parsed& chosen = templates.at(for_tools ? "tool_use" : "default");
    MixedText prompt;
    int line = 1;
    try {
      prompt = jinja::render(chosen.body, variables, line);
    } catch (const Error& error) {
      fail("{}, line {}: {}", chosen.origin, line, error.what());
    }
    return continues ? cut_at_tag(prompt) : prompt;
  }

  std::vector<TokenId> encode(const Members& given, const Poll& poll, const Screen& screen) const {
    const MixedText prompt = render(given);
    if (screen) screen(prompt.bytes());
    // The template writes the BOS token, if the model wants one.
    return encode_mixed(tokenizer, prompt, control, false, poll);
  }

  Tokenizer tokenizer;
  ControlTokens control;
  std::vector<std::string> reply_marks;
  std::map<std::string, Parsed> templates;
  Members defaults;
  const ToolFormat* tool_format = nullptr;
  bool reads_calls = false;
};

std::optional<ChatTemplate> ChatTemplate::find(const Tokenizer& tokenizer) {
  const auto state = std::make_shared<State>(tokenizer);
  if (state->templates.empty()) return std::nullopt;
  return ChatTemplate(state);
}

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer) {
  const std::optional<ChatTemplate> found = find(tokenizer);
  if (!found) {
    fail(
        "{}: there is no chat template in tokenizer_config.json or chat_template.jinja, or in GGUF metadata. Use a "
        "chat model, or send a "
        "raw prompt",
        tokenizer.folder());
  }
  state_ = found->state_;
}

std::vector<TokenId> ChatTemplate::encode(std::span<const ChatMessage> messages, bool add_generation_prompt,
                                          const Poll& poll, const Screen& screen) const {
  jinja::renew_budget();
  return state_->encode(state_->with_tools(variables_for(messages, add_generation_prompt), {}), poll, screen);
}

std::vector<TokenId> ChatTemplate::encode_json(std::string_view variables, const Poll& poll,
                                               const Screen& screen) const {
  jinja::renew_budget();
  return state_->encode(parse_variables(variables), poll, screen);
}

const ToolFormat* ChatTemplate::tool_format() const { return state_->tool_format; }

std::vector<TokenId> ChatTemplate::encode_with(std::span<const ChatMessage> messages, const ToolOptions& tools,
                                               const Poll& poll, const Screen& screen) const {
  jinja::renew_budget();
  return state_->encode(state_->with_tools(variables_for(messages, true), tools), poll, screen);
}

std::vector<TokenId> ChatTemplate::encode_json_with(std::string_view variables, const ToolOptions& tools,
                                                    const Poll& poll, const Screen& screen) const {
  jinja::renew_budget();
  return state_->encode(state_->with_tools(parse_variables(variables), tools), poll, screen);
}

std::string ChatTemplate::render(std::span<const ChatMessage> messages, bool add_generation_prompt) const {
  jinja::renew_budget();
  return state_->render(state_->with_tools(variables_for(messages, add_generation_prompt), {})).bytes();
}

std::string ChatTemplate::render_json(std::string_view variables) const {
  jinja::renew_budget();
  return state_->render(parse_variables(variables)).bytes();
}

}  // namespace strop

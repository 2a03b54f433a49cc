#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"
#include "strop/chat.h"
#include "text/text_file.h"
#include "text/utf8.h"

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

Value* member_of(Members& members, const char* key) { return jinja::find_member(members, Value::own_string(key)); }
void put(Members& members, const char* key, Value value) {
  jinja::set_member(members, Value::own_string(key), std::move(value));
}

// As transformers hands a message over: without empty keys, and with its reasoning under the names that templates read.
Value normalized_message(const Value& message) {
  if (!message.is(Type::kDict))
    fail("each message must be a dict, such as {{\"role\": \"user\", \"content\": \"Hi\"}}");
  Members members = message.members();
  std::erase_if(members, [](const auto& member) { return member.second.is(Type::kNone); });
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* found = member_of(members, key);
    if (found == nullptr) continue;
    Members aliased = {{Value::own_string("thinking"), *found}};
    for (const auto& [name, value] : members) jinja::set_member(aliased, name, value);
    put(aliased, "reasoning_content", *found);
    return Value::dict(std::move(aliased));
  }
  return Value::dict(std::move(members));
}

}  // namespace

struct ChatTemplate::State {
  struct Parsed {
    std::string origin;
    jinja::Node body;
  };

  void add(const std::string& name, const std::string& origin, std::string_view source) {
    jinja::renew_budget();
    int line = 1;
    try {
      templates[name] = {origin, jinja::parse(source, line)};
    } catch (const Error& error) {
      fail("{}, line {}: {}. Repair or replace the template, or send a raw prompt", origin, line, error.what());
    }
  }

  void read_templates(const fs::path& folder, const Json& config) {
    const std::string origin = (folder / "tokenizer_config.json").string() + ": chat_template";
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

  void read_special_tokens(const Json& config) {
    config.for_each_member([&](const std::string& key, const Json& token) {
      const Json text = token.is_object() ? token["content"] : token;
      if (key.ends_with("_token") && text.is_string()) put(defaults, key.c_str(), Value::own_string(text.string()));
    });
  }

  std::string render(const Members& given) const {
    Members variables = defaults;
    for (const auto& [name, value] : given) jinja::set_member(variables, name, value);
    Value* messages = member_of(variables, "messages");
    if (messages == nullptr || !messages->is(Type::kList) || !messages->is_true()) {
      fail("messages must be a list of at least one message");
    }
    jinja::Items items = messages->items();
    for (Value& message : items) message = normalized_message(message);
    *messages = Value::list(std::move(items));
    const bool for_tools = templates.contains("tool_use") && !member_of(variables, "tools")->is(Type::kNone);
    const Parsed& chosen = templates.at(for_tools ? "tool_use" : "default");
    int line = 1;
    try {
      return jinja::render(chosen.body, variables, line).bytes();
    } catch (const Error& error) {
      fail("{}, line {}: {}", chosen.origin, line, error.what());
    }
  }

  std::map<std::string, Parsed> templates;
  Members defaults;
};

std::optional<ChatTemplate> ChatTemplate::find(const Tokenizer& tokenizer) {
  const fs::path folder = tokenizer.folder();
  const Json config =
      is_present(folder / "tokenizer_config.json") ? Json::read(folder / "tokenizer_config.json") : Json();
  const auto state = std::make_shared<State>();
  state->read_templates(folder, config);
  if (state->templates.empty()) return std::nullopt;
  put(state->defaults, "tools", Value::none());
  put(state->defaults, "documents", Value::none());
  put(state->defaults, "add_generation_prompt", Value::boolean(false));
  if (!config.is_null()) state->read_special_tokens(config);
  // Older checkpoints name their special tokens in a file of their own.
  if (const fs::path map = folder / "special_tokens_map.json";
      !config.contains("added_tokens_decoder") && is_present(map)) {
    state->read_special_tokens(Json::read(map));
  }
  return ChatTemplate(state);
}

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer) {
  const std::optional<ChatTemplate> found = find(tokenizer);
  if (!found) {
    fail(
        "{}: there is no chat template in tokenizer_config.json or chat_template.jinja. Use a chat model, or send a "
        "raw prompt",
        tokenizer.folder());
  }
  state_ = found->state_;
}

std::string ChatTemplate::render(std::span<const ChatMessage> messages, bool add_generation_prompt) const {
  jinja::renew_budget();
  jinja::Items items;
  for (const ChatMessage& message : messages) {
    if (!is_utf8(message.role) || !is_utf8(message.content))
      fail("a message is not UTF-8. Convert it, for example with iconv");
    Members members;
    put(members, "role", Value::own_string(message.role));
    put(members, "content", Value::own_string(message.content));
    items.push_back(Value::dict(std::move(members)));
  }
  Members variables;
  put(variables, "messages", Value::list(std::move(items)));
  put(variables, "add_generation_prompt", Value::boolean(add_generation_prompt));
  return state_->render(variables);
}

std::string ChatTemplate::render_json(std::string_view variables) const {
  jinja::renew_budget();
  const Value given = jinja::from_json(variables);
  if (!given.is(Type::kDict)) fail("a chat template's variables must be a JSON object");
  return state_->render(given.members());
}

}  // namespace strop

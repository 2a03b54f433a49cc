#include "chat/messages.h"

#include <algorithm>

#include "base/error.h"
#include "jinja/strings.h"
#include "text/utf8.h"

namespace strop {
namespace {

using jinja::Items;
using jinja::Members;
using jinja::Type;
using jinja::Value;

// Its last character shows whether the template trims the message.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

// Templates spell tokens such as <|user|> from the role.
bool is_plain_word(std::string_view role) {
  return std::ranges::all_of(role, [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; });
}

Value with_own_marks(const Value& content, std::span<const std::string> marks) {
  if (content.is(Type::kString)) {
    MixedText text = content.as_text();
    for (const std::string& mark : marks) text = jinja::replace(text, mark, MixedText::own(mark), -1);
    return Value::string(std::move(text));
  }
  if (!content.is(Type::kList)) return content;
  Items parts = content.items();
  for (Value& part : parts) {
    if (!part.is(Type::kDict)) continue;
    Members members = part.members();
    if (Value* text = member_of(members, "text")) *text = with_own_marks(*text, marks);
    part = Value::dict(std::move(members));
  }
  return Value::list(std::move(parts));
}

// Without empty keys, and with its reasoning under the names that templates read.
Value prepared_message(const Value& message, std::span<const std::string> reply_marks) {
  if (!message.is(Type::kDict))
    fail("each message must be a dict, such as {{\"role\": \"user\", \"content\": \"Hi\"}}");
  Members members = message.members();
  std::erase_if(members, [](const auto& member) { return member.second.is(Type::kNone); });
  if (Value* role = member_of(members, "role"); role != nullptr && role->is(Type::kString)) {
    if (is_plain_word(role->as_string())) *role = Value::own_string(role->as_string());
    Value* content = member_of(members, "content");
    if (content != nullptr && role->as_string() == "assistant") *content = with_own_marks(*content, reply_marks);
  }
  for (const char* key : kReasoningKeys) {
    const Value* found = member_of(members, key);
    if (found == nullptr) continue;
    Members aliased = {{Value::own_string("thinking"), *found}};
    for (const auto& [name, value] : members) jinja::set_member(aliased, name, value);
    put_member(aliased, "reasoning_content", *found);
    return Value::dict(std::move(aliased));
  }
  return Value::dict(std::move(members));
}

// A text, or the last text among a list of parts.
Value tagged(const Value& content) {
  if (content.is(Type::kString)) {
    MixedText text = content.as_text();
    text.append_own(kContinuationTag);
    return Value::string(std::move(text));
  }
  Items parts = content.is(Type::kList) ? content.items() : Items();
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    Members members = part->is(Type::kDict) ? part->members() : Members();
    Value* text = member_of(members, "text");
    if (text == nullptr) continue;
    *text = tagged(*text);
    *part = Value::dict(std::move(members));
    return Value::list(std::move(parts));
  }
  fail("continue_final_message is set, but the final message has no text to continue");
}

}  // namespace

Value* member_of(Members& members, const char* key) { return jinja::find_member(members, Value::own_string(key)); }

void put_member(Members& members, const char* key, Value value) {
  jinja::set_member(members, Value::own_string(key), std::move(value));
}

Members variables_for(std::span<const ChatMessage> messages, bool add_generation_prompt) {
  const auto given = [](const std::string& text) {
    if (!is_utf8(text)) fail("a message is not UTF-8. Convert it, for example with iconv");
    return Value::string(MixedText::given(text));
  };
  Items items;
  for (const ChatMessage& message : messages) {
    Members members;
    put_member(members, "role", given(message.role));
    put_member(members, "content", given(message.content));
    if (!message.reasoning.empty()) put_member(members, "reasoning_content", given(message.reasoning));
    if (!message.tool_call_id.empty()) put_member(members, "tool_call_id", given(message.tool_call_id));
    Items calls;
    for (const ToolCall& call : message.tool_calls) {
      Members fields;
      put_member(fields, "id", given(call.id));
      put_member(fields, "name", given(call.name));
      put_member(fields, "arguments", given(call.arguments));
      calls.push_back(Value::dict(std::move(fields)));
    }
    if (!calls.empty()) put_member(members, "tool_calls", Value::list(std::move(calls)));
    items.push_back(Value::dict(std::move(members)));
  }
  Members variables;
  put_member(variables, "messages", Value::list(std::move(items)));
  put_member(variables, "add_generation_prompt", Value::boolean(add_generation_prompt));
  return variables;
}

void prepare_messages(Members& variables, std::span<const std::string> reply_marks) {
  Value* messages = member_of(variables, "messages");
  if (messages == nullptr || !messages->is(Type::kList) || !messages->is_true()) {
    fail("messages must be a list of at least one message");
  }
  Items items = messages->items();
  for (Value& message : items) message = prepared_message(message, reply_marks);
  *messages = Value::list(std::move(items));
}

bool tag_final_message(Members& variables) {
  const Value* wanted = member_of(variables, "continue_final_message");
  if (wanted == nullptr || !wanted->is_true()) return false;
  if (member_of(variables, "add_generation_prompt")->is_true()) {
    fail("continue_final_message continues the last message and add_generation_prompt starts a new one. Choose one");
  }
  const std::string field = wanted->is(Type::kString) ? wanted->as_string() : "content";
  Value& messages = *member_of(variables, "messages");
  Items items = messages.items();
  Members last = items.back().members();
  const Value* text = member_of(last, field.c_str());
  if (text == nullptr) fail("continue_final_message is set, but the final message has no \"{:.40}\"", field);
  const Value with_tag = tagged(*text);
  put_member(last, field.c_str(), with_tag);
  if (std::ranges::count(kReasoningKeys, field) > 0) {
    for (const char* key : kReasoningKeys) put_member(last, key, with_tag);
  }
  items.back() = Value::dict(std::move(last));
  messages = Value::list(std::move(items));
  return true;
}

MixedText cut_at_tag(const MixedText& prompt) {
  const std::string_view text = prompt.bytes();
  const std::string_view trimmed_tag = kContinuationTag.substr(0, kContinuationTag.size() - 1);
  std::size_t at = text.rfind(trimmed_tag);
  while (at != std::string_view::npos && prompt.has_given(at, at + trimmed_tag.size())) {
    at = text.substr(0, at).rfind(trimmed_tag);
  }
  if (at == std::string_view::npos) {
    fail("continue_final_message is set, but the template leaves the end of the final message out of the prompt");
  }
  const std::string_view opening = text.substr(0, at);
  const bool trims = !text.substr(at).starts_with(kContinuationTag);
  return prompt.part(trims ? jinja::strip(opening, jinja::Ends::kRight) : opening);
}

}  // namespace strop

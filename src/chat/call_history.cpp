#include "chat/call_history.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/ordered_json.h"
#include "chat/messages.h"
#include "jinja/printing.h"
#include "text/text_file.h"

namespace strop {
namespace {

using jinja::Items;
using jinja::Members;
using jinja::Type;
using jinja::Value;

// Undefined if there is none.
Value field_of(const Value& object, const char* key) {
  const Value* found = object.is(Type::kDict) ? member_of(object.members(), key) : nullptr;
  return found != nullptr ? *found : Value();
}

std::string string_field(const Value& object, const char* key) {
  const Value value = field_of(object, key);
  return value.is(Type::kString) ? value.as_string() : "";
}

Value given_string(std::string text) { return Value::string(MixedText::given(std::move(text))); }

Value short_id(std::size_t number) { return Value::own_string(fmt::format("call{:05}", number % 100'000)); }

Value function_of(const Value& call, std::size_t message) {
  const Value function = field_of(call, "function").is(Type::kDict) ? field_of(call, "function") : call;
  if (string_field(function, "name").empty()) fail("a call in messages[{}].tool_calls has no function name", message);
  Value arguments = field_of(function, "arguments");
  if (arguments.is(Type::kString) && !is_blank(arguments.as_string())) {
    const std::string what = fmt::format("the text of a call's arguments in messages[{}]", message);
    arguments = jinja::from_json(OrderedJson::parse(arguments.as_string(), what).dump());
  } else if (arguments.is(Type::kString) || !arguments.is_true()) {
    arguments = Value::dict({});
  }
  if (!arguments.is(Type::kDict)) fail("the arguments of a call in messages[{}] must be a JSON object", message);
  Members members;
  put_member(members, "name", field_of(function, "name"));
  put_member(members, "arguments", arguments);
  return Value::dict(std::move(members));
}

Value message_of_calls(Members members, Items calls, const ToolFormat& format) {
  const Value* given = member_of(members, "content");
  Value content = given != nullptr && given->is_true() ? *given : Value::own_string("");
  if (format.has_text_in_reasoning && content.is_true()) {
    MixedText both;
    for (const char* key : kReasoningKeys) {
      const Value* reasoning = member_of(members, key);
      if (reasoning != nullptr && reasoning->is_true()) both = jinja::to_text(*reasoning);
    }
    if (!both.bytes().empty()) both.append_own("\n\n");
    both.append(jinja::to_text(std::exchange(content, Value::own_string(""))));
    for (const char* key : kReasoningKeys) put_member(members, key, Value::string(both));
  }
  if (format.has_calls_in_content) {
    Items functions;
    for (const Value& call : calls) functions.push_back(field_of(call, "function"));
    MixedText text = jinja::to_text(content);
    text.append_own(format.openers.front().trigger);
    text.append(jinja::to_json(Value::list(std::move(functions)), {}));
    content = Value::string(std::move(text));
  }
  put_member(members, "role", Value::own_string("assistant"));
  put_member(members, "content", content);
  put_member(members, "tool_calls", format.has_calls_in_content ? Value::none() : Value::list(std::move(calls)));
  return Value::dict(std::move(members));
}

[[noreturn]] void refuse_stray_result(std::size_t message) {
  fail("messages[{}] is a tool's result, but its tool_call_id matches no unanswered call right before it", message);
}

// An assistant's calls, and the results that follow them.
class CallTurn {
 public:
  /// `earlier` counts the calls of the turns before.
  CallTurn(const Value& message, std::size_t index, std::size_t& earlier, const ToolFormat& format)
      : message_(message.members()), format_(format) {
    const Value listed = field_of(message, "tool_calls");
    if (!listed.is(Type::kList) || listed.items().size() > kMostCalls)
      fail("messages[{}].tool_calls must be a list of at most {} calls", index, kMostCalls);
    for (const Value& call : listed.items()) {
      const std::string id = string_field(call, "id");
      Members members;
      put_member(members, "id", format.needs_short_ids || id.empty() ? short_id(earlier) : given_string(id));
      put_member(members, "type", Value::own_string("function"));
      put_member(members, "function", function_of(call, index));
      entries_.push_back({.given_id = id, .call = Value::dict(std::move(members))});
      ++earlier;
    }
  }

  void add_result(const Value& message, std::size_t index) {
    const std::string id = string_field(message, "tool_call_id");
    const auto entry = std::ranges::find_if(entries_, [&](const Entry& each) {
      return !each.result && (id.empty() || each.given_id.empty() || each.given_id == id);
    });
    if (entry == entries_.end()) refuse_stray_result(index);
    Members members = message.members();
    put_member(members, "role", Value::own_string(std::string(format_.result_role)));
    put_member(members, "tool_call_id", field_of(entry->call, "id"));
    put_member(members, "name", field_of(field_of(entry->call, "function"), "name"));
    const Value content = field_of(message, "content");
    if (content.is(Type::kUndefined) || content.is(Type::kNone)) put_member(members, "content", Value::own_string(""));
    entry->result = Value::dict(std::move(members));
  }

  // Most templates print no ids, so the results must come in the order of the calls. Some take one call at a time.
  void append_to(Items& messages) {
    const std::size_t group = format_.to_next_name.empty() ? 1 : entries_.size();
    for (std::size_t first = 0; first < entries_.size(); first += group) {
      const std::span<const Entry> together = std::span(entries_).subspan(first, group);
      Items calls;
      for (const Entry& entry : together) calls.push_back(entry.call);
      messages.push_back(message_of_calls(std::exchange(message_, {}), std::move(calls), format_));
      for (const Entry& entry : together) {
        if (entry.result) messages.push_back(*entry.result);
      }
    }
  }

 private:
  static constexpr std::size_t kMostCalls = 1024;
  struct Entry {
    std::string given_id;
    Value call;
    std::optional<Value> result{};
  };

  Members message_;
  const ToolFormat& format_;
  std::vector<Entry> entries_;
};

// Some templates take the mere key for a call.
Value without_calls(const Value& message) {
  if (!field_of(message, "tool_calls").is(Type::kList)) return message;
  Members members = message.members();
  put_member(members, "tool_calls", Value::none());
  return Value::dict(std::move(members));
}

bool has_calls(const Value& message) { return field_of(message, "tool_calls").is_true(); }

}  // namespace

bool has_earlier_calls(Members& variables) {
  const Value* messages = member_of(variables, "messages");
  return messages != nullptr && messages->is(Type::kList) && std::ranges::any_of(messages->items(), has_calls);
}

void prepare_call_history(Members& variables, const ToolFormat* format) {
  Value* messages = member_of(variables, "messages");
  if (format == nullptr || messages == nullptr || !messages->is(Type::kList)) return;
  const Items& given = messages->items();
  Items prepared;
  std::size_t calls = 0;
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (!has_calls(given[index])) {
      // A template that prints results with their calls would leave this one out.
      if (string_field(given[index], "role") == "tool" && !string_field(given[index], "tool_call_id").empty())
        refuse_stray_result(index);
      prepared.push_back(without_calls(given[index]));
      continue;
    }
    CallTurn turn(given[index], index, calls, *format);
    for (; index + 1 < given.size() && string_field(given[index + 1], "role") == "tool"; ++index)
      turn.add_result(given[index + 1], index + 1);
    turn.append_to(prepared);
  }
  *messages = Value::list(std::move(prepared));
}

}  // namespace strop

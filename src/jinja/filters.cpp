#include <algorithm>
#include <charconv>
#include <cmath>
#include <list>

#include "base/error.h"
#include "base/platform.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"
#include "jinja/strings.h"

namespace strop::jinja {
namespace {

// `path` is none, an index, or names and indices with dots between them.
Value follow(Value item, const Value& path, const Value& fallback = Value::none()) {
  if (path.is(Type::kNone)) return item;
  for (const Value& part : split(to_text(path), Value::own_string("."), -1)) {
    const std::string_view name = part.as_string();
    std::int64_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    item = get_item(item, error == std::errc() && end == name.data() + name.size() ? Value::integer(index) : part);
    if (item.is(Type::kUndefined) && !fallback.is(Type::kNone)) item = fallback;
  }
  return item;
}

MixedText indentation(const Value& width) {
  return (width.is(Type::kString) ? width : apply_operator("*", Value::own_string(" "), width)).as_text();
}

// Each item after the key that orders it.
Members with_keys(const Items& items, bool case_sensitive, const Value& path) {
  if (path.is(Type::kString) && path.as_string().find(',') != std::string::npos) {
    fail("ordering by several attributes is not supported");
  }
  Members keyed;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    const bool folds = !case_sensitive && key.is(Type::kString);
    keyed.emplace_back(folds ? Value::string(change_case(key.as_text(), Case::kLower)) : key, item);
  }
  return keyed;
}

Members with_keys(const Value& subject, Call& call) {
  const bool case_sensitive = call.take_flag("case_sensitive");
  return with_keys(subject.iterate(), case_sensitive, call.take("attribute", Value::none()));
}

Items without_keys(const Members& keyed) {
  Items items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return items;
}

Value sorted(const Members& keyed, bool descending) {
  // A merge sort stays in bounds even if NaN breaks the order.
  std::list<Members::value_type> entries(keyed.begin(), keyed.end());
  entries.sort(
      [&](const auto& a, const auto& b) { return descending ? less(b.first, a.first) : less(a.first, b.first); });
  return Value::list(without_keys({entries.begin(), entries.end()}));
}

std::optional<Value> ordering_filter(std::string_view name, const Value& subject, Call& call) {
  if (name == "sort") {
    const bool descending = call.take_flag("reverse");
    return sorted(with_keys(subject, call), descending);
  }
  if (name == "dictsort") {
    const bool case_sensitive = call.take_flag("case_sensitive");
    const bool by_value = call.take("by", Value::own_string("key")).as_string() == "value";
    return sorted(with_keys(pairs_of(subject), case_sensitive, Value::integer(by_value ? 1 : 0)),
                  call.take_flag("reverse"));
  }
  if (name == "min" || name == "max") return sorted(with_keys(subject, call), name == "max").take_first();
  if (name != "unique") return std::nullopt;
  Members distinct;
  for (const auto& entry : with_keys(subject, call)) {
    if (find_member(distinct, entry.first) == nullptr) distinct.push_back(entry);
  }
  return Value::sequence(Type::kGenerator, without_keys(distinct));
}

// Like Jinja's, this and map_filter take anything false for an empty sequence.
Value select_filter(std::string_view name, const Value& subject, Call& call) {
  const Value path = name.ends_with("attr") ? call.require("attribute") : Value::none();
  const std::optional<Value> test = call.take("test");
  const Call arguments = call.take_rest();
  Items kept;
  for (const Value& item : subject.is_true() ? subject.iterate() : Items()) {
    spend_steps(arguments.positional.size() + arguments.named.size());
    const Value key = follow(item, path);
    const bool holds = test ? apply_test(test->as_string(), key, arguments) : key.is_true();
    if (holds == name.starts_with("select")) kept.push_back(item);
  }
  return Value::sequence(Type::kGenerator, std::move(kept));
}

Value map_filter(const Value& subject, Call& call) {
  Items items = subject.is_true() ? subject.iterate() : Items();
  if (call.positional.empty()) {
    const Value path = call.require("attribute");
    const Value fallback = call.take("default", Value::none());
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    const Value filter = call.require("filter");
    const Call arguments = call.take_rest();
    for (Value& item : items) {
      spend_steps(arguments.positional.size() + arguments.named.size());
      if (filter.as_string() == "map") fail("mapping the filter 'map' is not supported");
      item = apply_filter(filter.as_string(), item, arguments);
    }
  }
  return Value::sequence(Type::kGenerator, std::move(items));
}

std::optional<Value> sequence_filter(std::string_view name, const Value& subject, Call& call) {
  if (name == "length" || name == "count") return Value::integer(static_cast<std::int64_t>(subject.length()));
  if (name == "list") return Value::list(subject.iterate());
  if (name == "first") return subject.take_first();
  if (name == "items")
    return Value::sequence(Type::kGenerator, subject.is(Type::kUndefined) ? Items() : pairs_of(subject));
  if (name == "map") return map_filter(subject, call);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select_filter(name, subject, call);
  }
  if (name == "reverse" && subject.is(Type::kString)) return Value::string(reversed(subject.as_text()));
  if (name == "reverse" || name == "last") {
    Items items = subject.iterate();
    std::ranges::reverse(items);
    const Value backward =
        Value::sequence(subject.is(Type::kGenerator) ? Type::kList : Type::kGenerator, std::move(items));
    return name == "last" ? backward.take_first() : backward;
  }
  if (name == "join") {
    const MixedText separator = to_text(call.take("d", Value()));
    const Value path = call.take("attribute", Value::none());
    Items items = subject.iterate();
    for (Value& item : items) item = Value::string(to_text(follow(item, path)));
    return Value::string(join(items, separator));
  }
  if (name != "sum") return std::nullopt;
  const Value path = call.take("attribute", Value::none());
  Value total = call.take("start", Value::integer(0));
  for (const Value& item : subject.iterate()) total = apply_operator("+", total, follow(item, path));
  return total;
}

Value indent_filter(const Value& subject, Call& call) {
  const MixedText indent = indentation(call.take("width", Value::integer(4)));
  const bool first = call.take_flag("first");
  const bool blank = call.take_flag("blank");
  MixedText ended = subject.as_text();
  ended.append_own("\n");
  const Items lines = split_lines(ended);
  MixedText text;
  for (const Value& line : lines) {
    const bool is_first = &line == &lines.front();
    if (!is_first) append_own(text, "\n");
    if (is_first ? first : blank || line.is_true()) append(text, indent);
    append(text, line.as_text());
  }
  return Value::string(std::move(text));
}

// transformers' own, which unlike Jinja's leaves HTML alone.
Value tojson_filter(const Value& subject, Call& call) {
  JsonStyle style{.ascii_only = call.take_flag("ensure_ascii")};
  if (const Value indent = call.take("indent", Value::none()); !indent.is(Type::kNone)) {
    style.indent = indentation(indent);
    style.item_separator = MixedText::own(",");
  }
  if (const Value separators = call.take("separators", Value::none()); !separators.is(Type::kNone)) {
    style.item_separator = get_item(separators, Value::integer(0)).as_text();
    style.key_separator = get_item(separators, Value::integer(1)).as_text();
  }
  style.sort_keys = call.take_flag("sort_keys");
  return Value::string(to_json(subject, style));
}

std::optional<Value> text_filter(std::string_view name, const Value& subject, Call& call) {
  const auto like_subject = subject.is_markup() ? Value::markup : Value::string;
  if (name == "tojson") return tojson_filter(subject, call);
  if (name == "indent") return indent_filter(subject, call);
  if (name == "string") return like_subject(to_text(subject));
  if (name == "safe") return Value::markup(to_text(subject));
  if (name == "escape" || name == "e")
    return subject.is_markup() ? subject : Value::markup(escape_html(to_text(subject)));
  if (name == "title") return Value::string(change_case(to_text(subject), Case::kTitleFilter));
  if (name == "trim" || name == "lower" || name == "upper" || name == "capitalize") {
    return like_subject(call_method(Value::string(to_text(subject)), name == "trim" ? "strip" : name, call).as_text());
  }
  if (name != "replace") return std::nullopt;
  const std::string old = to_text(call.require("old")).bytes();
  const MixedText replacement = to_text(call.require("new"));
  const Value count = call.take("count", Value::none());
  return Value::string(replace(to_text(subject), old, replacement, count.is(Type::kNone) ? -1 : count.as_integer()));
}

template <class Number>
std::optional<Number> read_number(const Value& subject) {
  if (!subject.is(Type::kString)) return std::nullopt;
  std::string_view text = strip(subject.as_string(), Ends::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = platform::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<Value> number_filter(std::string_view name, const Value& subject, Call& call) {
  if (name == "abs") return apply_operator("*", subject, Value::integer(subject.as_number() < 0 ? -1 : 1));
  if (name != "int" && name != "float") return std::nullopt;
  if (subject.is(Type::kUndefined)) subject.reject("a number");
  const Value fallback = call.take("default", name == "int" ? Value::integer(0) : Value::real(0));
  const std::optional<double> real = subject.is_number() ? subject.as_number() : read_number<double>(subject);
  if (!real) return fallback;
  if (name == "float") return Value::real(*real);
  if (subject.is_integral()) return Value::integer(subject.as_integer());
  if (const auto whole = read_number<std::int64_t>(subject)) return Value::integer(*whole);
  if (!std::isfinite(*real)) return fallback;
  if (std::abs(*real) >= 0x1p63) fail("integers beyond 64 bits are not supported");
  return Value::integer(static_cast<std::int64_t>(*real));
}

std::optional<Value> default_filter(std::string_view name, const Value& subject, Call& call) {
  if (name != "default" && name != "d") return std::nullopt;
  const Value fallback = call.take("default_value", Value::own_string(""));
  const bool replaces_false = call.take_flag("boolean");
  return subject.is(Type::kUndefined) || (replaces_false && !subject.is_true()) ? fallback : subject;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, Call call) {
  for (const auto family : {text_filter, sequence_filter, default_filter, ordering_filter, number_filter}) {
    if (const std::optional<Value> result = family(name, subject, call)) {
      call.finish(name);
      return *result;
    }
  }
  fail("the filter '{:.40}' is not supported", name);
}

}  // namespace strop::jinja

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"
#include "jinja/strings.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

bool can_be_joined(const Value& value) {
  return value.is(Type::kString) || value.is(Type::kList) || value.is(Type::kTuple);
}

Value concatenate(const Value& left, const Value& right) {
  if (left.is(Type::kString)) {
    const bool markup = left.is_markup() || right.is_markup();
    MixedText text;
    for (const Value* part : {&left, &right}) {
      append(text, markup && !part->is_markup() ? escape_html(part->as_text()) : part->as_text());
    }
    return markup ? Value::markup(std::move(text)) : Value::string(std::move(text));
  }
  if (left.type() != right.type()) right.reject(left.is(Type::kList) ? "a list" : "a tuple");
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::sequence(left.type(), std::move(items));
}

Value repeat(const Value& value, std::int64_t times) {
  if (value.is(Type::kString)) {
    MixedText text;
    for (std::int64_t i = 0; i < times; ++i) append(text, value.as_text());
    return Value::string(std::move(text));
  }
  spend_bytes(std::clamp<std::int64_t>(times, 0, kMaxBuiltBytes) * (1 + sizeof(Value) * value.length()));
  Items items;
  for (std::int64_t i = 0; i < times; ++i) {
    spend_steps(1);
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return Value::sequence(value.type(), std::move(items));
}

std::int64_t integer_arithmetic(std::string_view name, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (name == "**") {
    spend_steps(b);
    for (; b > 0 && !overflows; --b) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    return name == "%" ? 0 : integer_arithmetic("-", 0, a);
  } else {
    // Python rounds a quotient down.
    const bool adjust = a % b != 0 && (a < 0) != (b < 0);
    result = name == "%" ? a % b + (adjust ? b : 0) : a / b - (adjust ? 1 : 0);
  }
  if (overflows) fail("integers beyond 64 bits are not supported");
  return result;
}

double real_arithmetic(std::string_view name, double a, double b) {
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "/") return a / b;
  if (name == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return name == "%" ? remainder : std::round((a - remainder) / b);
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Type::kString)) return search(whole.as_string(), part.as_string()) != std::string_view::npos;
  if (whole.is(Type::kDict)) return find_member(whole.members(), part) != nullptr;
  return std::ranges::any_of(whole.iterate(), [&](const Value& item) { return equal(item, part); });
}

std::optional<Value> loop_attribute(const Value& loop, std::string_view name) {
  const auto index = static_cast<std::int64_t>(loop.cursor());
  const std::int64_t length = std::ssize(loop.items());
  if (name == "index") return Value::integer(index + 1);
  if (name == "index0") return Value::integer(index);
  if (name == "revindex") return Value::integer(length - index);
  if (name == "revindex0") return Value::integer(length - index - 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(index == length - 1);
  if (name == "length") return Value::integer(length);
  if (name == "depth" || name == "depth0") return Value::integer(name == "depth" ? 1 : 0);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index + 1 < length) return loop.items()[index + 1];
  return std::nullopt;
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (object.is(Type::kUndefined)) object.reject("something that has items");
  if (object.is(Type::kLoop) && key.is(Type::kString)) return loop_attribute(object, key.as_string());
  if ((object.is(Type::kDict) || object.is(Type::kNamespace)) && !key.is(Type::kList) && !key.is(Type::kDict)) {
    if (const Value* found = find_member(object.members(), key)) return *found;
  }
  if (!key.is_integral() || (!object.is_indexable() && !object.is(Type::kString))) return std::nullopt;
  const auto length = static_cast<std::int64_t>(object.length());
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return std::nullopt;
  if (object.is_indexable()) return object.items()[index];
  return get_slice(object, Value::integer(index), Value::integer(index + 1), Value::none());
}

}  // namespace

Value apply_operator(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") return concatenate(Value::string(to_text(left)), Value::string(to_text(right)));
  if (name == "+" && can_be_joined(left)) return concatenate(left, right);
  if (name == "*" && can_be_joined(left)) return repeat(left, right.as_integer());
  if (name == "*" && can_be_joined(right)) return repeat(right, left.as_integer());
  if (name == "%" && left.is(Type::kString)) fail("formatting a string with '%' is not supported");
  const double a = left.as_number();
  const double b = right.as_number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) fail("division by zero");
  if (!left.is_integral() || !right.is_integral() || name == "/" || (name == "**" && b < 0)) {
    return Value::real(real_arithmetic(name, a, b));
  }
  return Value::integer(integer_arithmetic(name, left.as_integer(), right.as_integer()));
}

bool compare(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return equal(left, right) == (name == "==");
  if (name == "in" || name == "not in") return contains(right, left) == (name == "in");
  return (name[0] == '<' ? less(left, right) : less(right, left)) || (name.size() == 2 && equal(left, right));
}

Value get_attribute(const Value& object, const Value& name) {
  if (has_method(object, name.as_string())) return Value::method(object, name.as_string());
  return get_item(object, name);
}

Value get_item(const Value& object, const Value& key) {
  if (std::optional<Value> item = find_item(object, key)) return *item;
  if (!key.is(Type::kString)) return Value::undefined(key.is_number() ? "item " + to_text(key).bytes() : "the item");
  const std::string& name = key.as_string();
  return has_method(object, name) ? Value::method(object, name) : Value::undefined(name);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexable() && !object.is(Type::kString)) object.reject("something to slice");
  const auto length = static_cast<std::int64_t>(object.length());
  const std::int64_t stride = step.is(Type::kNone) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + length;
  const auto bound = [&](const Value& given, std::int64_t fallback) {
    if (given.is(Type::kNone)) return fallback;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), low, high);
  };
  const std::int64_t end = bound(stop, stride > 0 ? high : low);
  const MixedText* source = object.is(Type::kString) ? &object.as_text() : nullptr;
  const std::string_view bytes = source != nullptr ? source->bytes() : std::string_view();
  std::vector<std::uint32_t> starts;  // of the characters
  for (std::uint32_t at = 0; at < bytes.size(); at += char_size(bytes[at])) starts.push_back(at);
  MixedText text;
  Items items;
  for (std::int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end; i += stride) {
    if (source != nullptr) {
      text.append(*source, bytes.substr(starts[i], char_size(bytes[starts[i]])));
    } else {
      items.push_back(object.items()[i]);
    }
  }
  return object.is(Type::kString) ? Value::string(std::move(text)) : Value::sequence(object.type(), std::move(items));
}

}  // namespace strop::jinja

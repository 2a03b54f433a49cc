#include "jinja/value.h"

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

constexpr std::size_t kBytesReadPerStep = 32;

// In the order of Type.
constexpr const char* kTypeNames[] = {"an undefined value", "none",   "a boolean",   "an integer", "a float",
                                      "a string",           "a list", "a tuple",     "a range",    "a dict view",
                                      "a generator",        "a dict", "a namespace", "a loop",     "a method",
                                      "a function"};

}  // namespace

struct Value::Content {
  MixedText text;
  Items items;
  Members members;
  std::function<Value(Call&)> body;
  std::size_t cursor = 0;
  bool is_markup = false;
};

Value::Value(Type type, Content content) : type_(type) {
  spend_bytes(sizeof(Content) + content.text.weight() +
              sizeof(Value) * (content.items.size() + 2 * content.members.size()));
  for (const Value& item : content.items) depth_ = std::max(depth_, item.depth_ + 1);
  for (const auto& [key, item] : content.members) depth_ = std::max({depth_, key.depth_ + 1, item.depth_ + 1});
  check_nesting(depth_);
  content_ = std::make_shared<Content>(std::move(content));
}

Value Value::none() {
  Value value;
  value.type_ = Type::kNone;
  return value;
}

Value Value::integer(std::int64_t number) {
  Value value;
  value.type_ = Type::kInteger;
  value.integer_ = number;
  return value;
}

Value Value::boolean(bool truth) {
  Value value = integer(truth ? 1 : 0);
  value.type_ = Type::kBool;
  return value;
}

Value Value::real(double number) {
  Value value;
  value.type_ = Type::kFloat;
  value.real_ = number;
  return value;
}

Value Value::undefined(std::string name) { return {Type::kUndefined, {.text = MixedText::own(std::move(name))}}; }
Value Value::string(MixedText text) { return {Type::kString, {.text = std::move(text)}}; }
Value Value::markup(MixedText text) { return {Type::kString, {.text = std::move(text), .is_markup = true}}; }
Value Value::sequence(Type type, Items items) { return {type, {.items = std::move(items)}}; }
Value Value::dict(Members members, Type type) { return {type, {.members = std::move(members)}}; }
Value Value::function(std::function<Value(Call&)> body) { return {Type::kFunction, {.body = std::move(body)}}; }

Value Value::method(Value self, std::string name) {
  return {Type::kMethod, {.text = MixedText::own(std::move(name)), .items = {std::move(self)}}};
}

bool Value::is_markup() const { return content_ && content_->is_markup; }
const Items& Value::items() const { return content_->items; }
const std::string& Value::name() const { return content_->text.bytes(); }
Members& Value::members() const { return content_->members; }
std::size_t& Value::cursor() const { return content_->cursor; }

bool Value::is_true() const {
  if (is(Type::kUndefined) || is(Type::kNone)) return false;
  if (is_number()) return as_number() != 0;
  if (is(Type::kString)) return !content_->text.bytes().empty();
  if (is_indexable() || is(Type::kView) || is(Type::kDict)) return length() != 0;
  return true;
}

bool Value::is_same(const Value& other) const {
  return type_ == other.type_ && integer_ == other.integer_ && real_ == other.real_ && content_ == other.content_;
}

std::int64_t Value::as_integer() const {
  if (!is_integral()) reject("an integer");
  return integer_;
}

double Value::as_number() const {
  if (!is_number()) reject("a number");
  return is(Type::kFloat) ? real_ : static_cast<double>(integer_);
}

const MixedText& Value::as_text() const {
  if (!is(Type::kString)) reject("a string");
  spend_steps(content_->text.weight() / kBytesReadPerStep);
  return content_->text;
}

std::size_t Value::length() const {
  if (is(Type::kUndefined)) return 0;
  if (is(Type::kString)) return std::ranges::count_if(as_string(), [](char c) { return !is_continuation_byte(c); });
  if (is(Type::kDict)) return members().size();
  if (!is_indexable() && !is(Type::kView) && !is(Type::kLoop)) reject("something that has a length");
  return items().size();
}

Items Value::iterate() const {
  Items result;
  if (is(Type::kString)) {
    const std::string_view text = as_string();
    for (std::size_t at = 0; at < text.size(); at += char_size(text[at])) {
      result.push_back(string(content_->text.part(text.substr(at, char_size(text[at])))));
    }
  } else if (is(Type::kDict)) {
    for (const auto& member : members()) result.push_back(member.first);
  } else if (is(Type::kGenerator)) {
    result.assign(items().begin() + static_cast<std::ptrdiff_t>(std::exchange(cursor(), items().size())),
                  items().end());
  } else if (is_indexable() || is(Type::kView)) {
    result = items();
  } else if (!is(Type::kUndefined)) {
    reject("something to loop over");
  }
  spend_steps(result.size());
  return result;
}

Value Value::take_first() const {
  if (is(Type::kGenerator)) return cursor() < items().size() ? items()[cursor()++] : Value();
  const Items all = iterate();
  return all.empty() ? Value() : all.front();
}

Value Value::invoke(Call& call) const {
  if (!is(Type::kFunction)) reject("something to call");
  return content_->body(call);
}

void Value::reject(std::string_view what) const {
  if (is(Type::kUndefined) && content_) fail("'{}' is undefined", name());
  fail("expected {}, found {}", what, kTypeNames[static_cast<int>(type_)]);
}

bool equal(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_integral() && b.is_integral()) return a.as_integer() == b.as_integer();
  if (a.is_number() && b.is_number()) return a.as_number() == b.as_number();
  if (a.type() != b.type()) return false;
  if (a.is(Type::kString)) return a.as_string() == b.as_string();
  if (a.is_indexable()) return std::ranges::equal(a.items(), b.items(), equal);
  if (a.is(Type::kView)) fail("comparing dict views is not supported");
  if (!a.is(Type::kDict)) return a.is(Type::kUndefined) || a.is_same(b);
  return a.length() == b.length() && std::ranges::all_of(a.members(), [&](const auto& member) {
           const Value* other = find_member(b.members(), member.first);
           return other != nullptr && equal(member.second, *other);
         });
}

bool less(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_integral() && b.is_integral()) return a.as_integer() < b.as_integer();
  if (a.is_number()) return a.as_number() < b.as_number();
  if (a.is(Type::kString)) return a.as_string() < b.as_string();
  if (!a.is(Type::kList) && !a.is(Type::kTuple)) a.reject("something that has an order");
  if (a.type() != b.type()) b.reject(kTypeNames[static_cast<int>(a.type())]);
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
  return right != b.items().end() && (left == a.items().end() || less(*left, *right));
}

Value* find_member(Members& members, const Value& key) {
  if (key.is(Type::kList) || key.is(Type::kDict)) key.reject("something that can be a key");
  for (auto& member : members) {
    if (equal(member.first, key)) return &member.second;
  }
  return nullptr;
}

void set_member(Members& members, Value key, Value value) {
  if (Value* known = find_member(members, key)) {
    *known = std::move(value);
  } else {
    spend_bytes(2 * sizeof(Value));
    members.emplace_back(std::move(key), std::move(value));
  }
}

std::optional<Value> Call::take(std::string_view name) {
  if (taken_ < positional.size()) return positional[taken_++];
  spend_steps(1 + named.size());
  const auto found = std::ranges::find_if(named, [&](const auto& member) { return member.first.name() == name; });
  if (found == named.end()) return std::nullopt;
  Value value = std::move(found->second);
  named.erase(found);
  return value;
}

Value Call::require(std::string_view name) {
  std::optional<Value> value = take(name);
  if (!value) fail("the argument '{}' is missing", name);
  return *value;
}

Call Call::take_rest() {
  Call rest;
  rest.positional.assign(positional.begin() + static_cast<std::ptrdiff_t>(taken_), positional.end());
  rest.named = std::exchange(named, {});
  taken_ = positional.size();
  return rest;
}

void Call::finish(std::string_view callee) const {
  if (!named.empty()) fail("the argument '{}' of '{}' is not supported", named.front().first.name(), callee);
  if (taken_ < positional.size()) fail("more than {} arguments of '{}' are not supported", taken_, callee);
}

}  // namespace strop::jinja

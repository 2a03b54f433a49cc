#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/budget.h"

namespace strop::jinja {

class Call;
class Value;
using Items = std::vector<Value>;
/// In order of insertion, as in a Python dict.
using Members = std::vector<std::pair<Value, Value>>;

enum class Type {
  kUndefined,
  kNone,
  kBool,
  kInteger,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       ///< a dict's keys(), values() or items()
  kGenerator,  ///< what map and select give: always true, of unknown length, and used up by reading
  kDict,
  kNamespace,
  kLoop,
  kMethod,
  kFunction,
};

/// A Python value as a template sees it. Copies share their content, which only a namespace, a loop and a generator
/// ever change. Reading it as the wrong type is an Error.
class Value {
 public:
  Value() = default;
  static Value undefined(std::string name);
  static Value none();
  static Value boolean(bool truth);
  static Value integer(std::int64_t number);
  static Value real(double number);
  /// `text` is UTF-8. Every operation on strings keeps track of which bytes a caller gave.
  static Value string(MixedText text);
  /// For what the template's source or the engine spells.
  static Value own_string(std::string text) { return string(MixedText::own(std::move(text))); }
  /// What the filter `safe` gives: a string that HTML-escapes whatever is added to it.
  static Value markup(MixedText text);
  /// `type` is kList, kTuple, kRange, kView, kGenerator or kLoop.
  static Value sequence(Type type, Items items);
  static Value list(Items items) { return sequence(Type::kList, std::move(items)); }
  /// The keys are distinct.
  static Value dict(Members members, Type type = Type::kDict);
  static Value method(Value self, std::string name);
  static Value function(std::function<Value(Call&)> body);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::kInteger) || is(Type::kBool); }
  bool is_number() const { return is_integral() || is(Type::kFloat); }
  bool is_indexable() const { return is(Type::kList) || is(Type::kTuple) || is(Type::kRange); }
  bool is_markup() const;
  bool is_true() const;
  bool is_same(const Value& other) const;

  std::int64_t as_integer() const;
  double as_number() const;
  const MixedText& as_text() const;
  const std::string& as_string() const { return as_text().bytes(); }
  std::size_t length() const;
  /// What a for loop visits.
  Items iterate() const;
  /// The first of those. It uses up only that item of a generator.
  Value take_first() const;

  // For a caller that knows the type. A method's only item is its object.
  const Items& items() const;
  const std::string& name() const;
  Members& members() const;
  std::size_t& cursor() const;
  Value invoke(Call& call) const;

  /// Throws "expected <what>, found <this value's type>", or that the value is undefined.
  [[noreturn]] void reject(std::string_view what) const;

 private:
  struct Content;
  Value(Type type, Content content);

  Type type_ = Type::kUndefined;
  int depth_ = 0;  ///< bounds the recursion of printing, comparing and freeing
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<Content> content_;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);
Value* find_member(Members& members, const Value& key);
void set_member(Members& members, Value key, Value value);

/// The arguments of a call. The callee takes each by position or name.
class Call {
 public:
  Items positional;
  Members named;

  std::optional<Value> take(std::string_view name);
  Value take(std::string_view name, Value fallback) { return take(name).value_or(std::move(fallback)); }
  Value require(std::string_view name);
  bool take_flag(std::string_view name) { return take(name, Value()).is_true(); }
  /// Moves out all that is left, for a callee that hands it on.
  Call take_rest();
  /// Refuses whatever was not taken.
  void finish(std::string_view callee) const;

 private:
  std::size_t taken_ = 0;
};

}  // namespace strop::jinja

#include "base/error.h"
#include "jinja/builtins.h"

namespace strop::jinja {
namespace {

std::optional<bool> test_type(std::string_view name, const Value& subject) {
  // Jinja's undefined value has a length, items and an iterator, and can be called.
  const bool is_undefined = subject.is(Type::kUndefined);
  const bool is_sequence =
      is_undefined || subject.is_indexable() || subject.is(Type::kString) || subject.is(Type::kDict);
  if (name == "defined") return !is_undefined;
  if (name == "undefined") return is_undefined;
  if (name == "none") return subject.is(Type::kNone);
  if (name == "boolean") return subject.is(Type::kBool);
  if (name == "true" || name == "false") return subject.is(Type::kBool) && subject.is_true() == (name == "true");
  if (name == "integer") return subject.is(Type::kInteger);
  if (name == "float") return subject.is(Type::kFloat);
  if (name == "number") return subject.is_number();
  if (name == "string") return subject.is(Type::kString);
  if (name == "mapping") return subject.is(Type::kDict);
  if (name == "sequence") return is_sequence;
  if (name == "iterable") return is_sequence || subject.is(Type::kView) || subject.is(Type::kGenerator);
  if (name == "callable") return is_undefined || subject.is(Type::kMethod) || subject.is(Type::kFunction);
  return std::nullopt;
}

bool run_test(std::string_view name, const Value& subject, Call& call) {
  constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  if (const std::optional<bool> result = test_type(name, subject)) return *result;
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return compare(symbol, subject, call.require("other"));
  }
  if (name == "sameas") return subject.is_same(call.require("other"));
  if (name != "odd" && name != "even" && name != "divisibleby") fail("the test '{:.40}' is not supported", name);
  const Value divisor = name == "divisibleby" ? call.require("num") : Value::integer(2);
  return equal(apply_operator("%", subject, divisor), Value::integer(name == "odd" ? 1 : 0));
}

}  // namespace

bool apply_test(std::string_view name, const Value& subject, Call call) {
  const bool result = run_test(name, subject, call);
  call.finish(name);
  return result;
}

}  // namespace strop::jinja

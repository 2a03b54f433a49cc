#include <array>
#include <ctime>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

Value range_function(Call& call) {
  constexpr std::size_t kLongestRange = 100'000;  // as in Jinja's sandbox
  std::int64_t start = call.require("start").as_integer();
  const std::optional<Value> second = call.take("stop");
  const std::int64_t stop = second ? second->as_integer() : std::exchange(start, 0);
  const std::int64_t step = call.take("step", Value::integer(1)).as_integer();
  if (step == 0) fail("a range's step is zero");
  Items items;
  while (step > 0 ? start < stop : start > stop) {
    if (items.size() == kLongestRange) fail("a range has more than {} items", kLongestRange);
    items.push_back(Value::integer(start));
    if (__builtin_add_overflow(start, step, &start)) break;
  }
  return Value::sequence(Type::kRange, std::move(items));
}

Value strftime_now(Call& call) {
  const MixedText given = call.require("format").as_text();
  const std::string& format = given.bytes();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 1024> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), &local);
  if (size == 0 && !format.empty()) fail("a date of more than {} bytes is not supported", text.size() - 1);
  MixedText date;
  date.append_for(given, format, repair_utf8({text.data(), size}));
  return Value::string(std::move(date));
}

Value raise_exception(Call& call) {
  fail("the template refuses this chat: {:.500}", to_text(call.require("message")).bytes());
}

}  // namespace

Members members_from(Call& call) {
  Members members;
  const Call rest = call.take_rest();
  if (rest.positional.size() > 1) fail("expected one dict or list of pairs, found {}", rest.positional.size());
  for (const Value& source : rest.positional) {
    for (const Value& entry : source.is(Type::kDict) ? pairs_of(source) : source.iterate()) {
      const Items pair = entry.iterate();
      if (pair.size() != 2) entry.reject("a pair");
      set_member(members, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : rest.named) set_member(members, name, value);
  return members;
}

Value find_function(std::string_view name) {
  if (name == "range") return Value::function(range_function);
  if (name == "strftime_now") return Value::function(strftime_now);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "dict") return Value::function([](Call& call) { return Value::dict(members_from(call)); });
  if (name == "cycler" || name == "joiner" || name == "lipsum") fail("the function '{}' is not supported", name);
  return Value::undefined(std::string(name));
}

}  // namespace strop::jinja

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"
#include "jinja/strings.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

// Python's, supported here or not: any of them hides an item of the same name. Those that would change their object
// are refused in transformers too.
constexpr std::string_view kStringMethods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha isascii"
    " isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower lstrip"
    " maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split"
    " splitlines startswith strip swapcase title translate upper zfill ";

// The fields {}, {0} and {name}.
MixedText format_fields(const MixedText& source, Call arguments) {
  std::string_view pattern = source.bytes();
  MixedText text;
  std::size_t automatic = 0;
  for (std::size_t at = 0; (at = pattern.find_first_of("{}")) != std::string_view::npos;) {
    append(text, source, pattern.substr(0, at));
    const bool doubled = at + 1 < pattern.size() && pattern[at + 1] == pattern[at];
    const std::size_t end = doubled ? at + 1 : pattern.find('}', at);
    if (end == at || end == std::string_view::npos) fail("a brace of 'format' has no partner");
    const std::string_view field = pattern.substr(at + 1, end - at - 1);
    std::size_t index = field.empty() && !doubled ? automatic++ : 0;
    const char* field_end = field.data() + field.size();
    const bool numbered = std::from_chars(field.data(), field_end, index).ptr == field_end;
    const Value* named = find_member(arguments.named, Value::own_string(std::string(field)));
    if (doubled) {
      append(text, source, pattern.substr(at, 1));
    } else if (numbered ? index < arguments.positional.size() : named != nullptr) {
      append(text, to_text(numbered ? arguments.positional[index] : *named));
    } else {
      fail("the field '{{{:.40}}}' of 'format' is not supported", field);
    }
    pattern.remove_prefix(end + 1);
  }
  append(text, source, pattern);
  return text;
}

Value find_text(const MixedText& source, const MixedText& part, bool from_end) {
  const std::string_view text = source.bytes();
  const std::size_t at =
      from_end ? search(reversed(source).bytes(), reversed(part).bytes()) : search(text, part.bytes());
  if (at == std::string_view::npos) return Value::integer(-1);
  const std::string_view before = text.substr(0, from_end ? text.size() - at - part.bytes().size() : at);
  return Value::integer(std::ranges::count_if(before, [](char byte) { return !is_continuation_byte(byte); }));
}

std::optional<Value> string_method(const MixedText& source, std::string_view name, Call& call) {
  const std::string_view text = source.bytes();
  const Value all = Value::integer(-1);
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Ends ends = name[0] == 'l' ? Ends::kLeft : name[0] == 'r' ? Ends::kRight : Ends::kBoth;
    return Value::string(source.part(strip(text, ends, call.take("chars", Value::none()))));
  }
  if (name == "split" || name == "rsplit") {
    const Value separator = call.take("sep", Value::none());
    return Value::list(
        (name == "split" ? split : split_from_end)(source, separator, call.take("maxsplit", all).as_integer()));
  }
  if (name == "startswith" || name == "endswith") {
    const Value given = call.require("affix");
    return Value::boolean(
        std::ranges::any_of(given.is(Type::kTuple) ? given.iterate() : Items{given}, [&](const Value& affix) {
          return name == "startswith" ? text.starts_with(affix.as_string()) : text.ends_with(affix.as_string());
        }));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const std::string affix = call.require("affix").as_string();
    if (name == "removeprefix")
      return Value::string(source.part(text.substr(text.starts_with(affix) ? affix.size() : 0)));
    return Value::string(source.part(text.substr(0, text.size() - (text.ends_with(affix) ? affix.size() : 0))));
  }
  if (name == "replace") {
    const Value old = call.require("old");
    const Value replacement = call.require("new");
    return Value::string(replace(source, old.as_string(), replacement.as_text(), call.take("count", all).as_integer()));
  }
  if (name == "find" || name == "rfind") return find_text(source, call.require("sub").as_text(), name == "rfind");
  if (name == "count") return Value::integer(std::ssize(split(source, call.require("sub"), -1)) - 1);
  if (name == "join") return Value::string(join(call.require("iterable").iterate(), source));
  if (name == "format") return Value::string(format_fields(source, call.take_rest()));
  if (name == "splitlines") return Value::list(split_lines(source));
  if (name == "lower") return Value::string(change_case(source, Case::kLower));
  if (name == "upper") return Value::string(change_case(source, Case::kUpper));
  if (name == "capitalize") return Value::string(change_case(source, Case::kCapitalized));
  if (name == "title") return Value::string(change_case(source, Case::kTitle));
  return std::nullopt;
}

std::optional<Value> dict_method(const Value& dict, std::string_view name, Call& call) {
  if (name == "get") {
    const Value* found = find_member(dict.members(), call.require("key"));
    const Value fallback = call.take("default", Value::none());
    return found != nullptr ? *found : fallback;
  }
  if (name == "items") return Value::sequence(Type::kView, pairs_of(dict));
  if (name == "keys") return Value::sequence(Type::kView, dict.iterate());
  if (name == "copy") return dict;
  if (name != "values") return std::nullopt;
  Items values;
  for (const auto& member : dict.members()) values.push_back(member.second);
  return Value::sequence(Type::kView, std::move(values));
}

std::optional<Value> sequence_method(const Value& object, std::string_view name, Call& call) {
  if (name == "cycle") {
    const Items choices = call.take_rest().positional;
    if (choices.empty()) fail("'cycle' has nothing to choose from");
    return choices[object.cursor() % choices.size()];
  }
  if (name == "copy") return object;
  if (name != "count" && name != "index") return std::nullopt;
  const Items& items = object.items();
  const auto matches = [wanted = call.require("value")](const Value& item) { return equal(item, wanted); };
  if (name == "count") return Value::integer(std::ranges::count_if(items, matches));
  const auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) fail("'index' did not find its value");
  return Value::integer(found - items.begin());
}

}  // namespace

bool has_method(const Value& object, std::string_view name) {
  const std::string_view known = object.is(Type::kString) ? kStringMethods
                                 : object.is(Type::kDict) ? " copy fromkeys get items keys values "
                                 : object.is(Type::kList) ? " copy count index "
                                 : object.is_indexable()  ? " count index "
                                 : object.is(Type::kLoop) ? " changed cycle "
                                                          : "";
  return name.find(' ') == std::string_view::npos && known.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

Value call_method(const Value& object, std::string_view name, Call& call) {
  const std::optional<Value> result = object.is(Type::kString) ? string_method(object.as_text(), name, call)
                                      : object.is(Type::kDict) ? dict_method(object, name, call)
                                                               : sequence_method(object, name, call);
  if (!result) fail("the method '{}' is not supported", name);
  return *result;
}

Items pairs_of(const Value& dict) {
  if (!dict.is(Type::kDict)) dict.reject("a dict");
  Items pairs;
  for (const auto& [key, value] : dict.members()) pairs.push_back(Value::sequence(Type::kTuple, {key, value}));
  return pairs;
}

}  // namespace strop::jinja

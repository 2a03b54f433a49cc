#pragma once

#include "jinja/value.h"

// Python's string operations, on UTF-8.
namespace strop::jinja {

enum class Ends { kLeft, kRight, kBoth };
/// `characters` is none for white space.
std::string_view strip(std::string_view text, Ends ends, const Value& characters = Value::none());

/// Linear in both lengths, unlike std::string::find.
std::size_t search(std::string_view text, std::string_view part, std::size_t from = 0);
/// `separator` is none for runs of white space. A negative `most` is no limit.
Items split(std::string_view text, const Value& separator, std::int64_t most);
Items split_from_end(std::string_view text, const Value& separator, std::int64_t most);
Items split_lines(std::string_view text);
std::string join(const Items& items, std::string_view separator);
std::string replace(std::string_view text, std::string_view old, std::string_view replacement, std::int64_t most);
std::string reversed(std::string_view text);
std::u32string code_points(std::string_view text);
std::string escape_html(std::string_view text);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       ///< the method: a word starts after any character without case
  kTitleFilter  ///< the filter: a word starts after white space, a dash or an opening bracket
};
std::string change_case(std::string_view text, Case wanted);

}  // namespace strop::jinja

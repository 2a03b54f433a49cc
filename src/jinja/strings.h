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
Items split(const MixedText& source, const Value& separator, std::int64_t most);
Items split_from_end(const MixedText& source, const Value& separator, std::int64_t most);
Items split_lines(const MixedText& source);
MixedText join(const Items& items, const MixedText& separator);
MixedText replace(const MixedText& source, std::string_view old, const MixedText& replacement, std::int64_t most);
MixedText reversed(const MixedText& source);
MixedText escape_html(const MixedText& source);

enum class Case {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       ///< the method: a word starts after any character without case
  kTitleFilter  ///< the filter: a word starts after white space, a dash or an opening bracket
};
MixedText change_case(const MixedText& source, Case wanted);

}  // namespace strop::jinja

#include "jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

bool is_python_space(char32_t code) { return is_whitespace(code) || (code >= 0x1C && code <= 0x1F); }

bool has_case(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

Items split_words(const MixedText& source, std::int64_t most) {
  std::string_view text = source.bytes();
  Items words;
  for (text = strip(text, Ends::kLeft); !text.empty(); text = strip(text, Ends::kLeft)) {
    std::size_t end = std::ssize(words) == most ? text.size() : 0;
    for (std::size_t at = end; at < text.size() && !is_python_space(next_char(text, at));) end = at;
    words.push_back(Value::string(source.part(text.substr(0, end))));
    text.remove_prefix(end);
  }
  return words;
}

bool starts_word(Case wanted, char32_t previous) {
  if (wanted == Case::kTitle) return !has_case(previous);
  return wanted == Case::kTitleFilter &&
         (is_python_space(previous) || std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos);
}

// "ß" and ligatures such as "ﬁ" become the letters that they fold to, of which a title raises only the first.
std::string capitals_of(char32_t code, bool raises_all) {
  std::array<utf8proc_int32_t, 4> letters = {static_cast<utf8proc_int32_t>(code)};
  utf8proc_ssize_t count = 1;
  if (utf8proc_category(letters[0]) == UTF8PROC_CATEGORY_LL) {
    count = utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  std::string capitals;
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    append_utf8(capitals, i == 0 || raises_all ? utf8proc_toupper(letters[i]) : letters[i]);
  }
  return capitals;
}

}  // namespace

std::string_view strip(std::string_view text, Ends ends, const Value& characters) {
  const auto goes = [&](std::string_view character) {
    std::size_t at = 0;
    if (characters.is(Type::kNone)) return is_python_space(next_char(character, at));
    return search(characters.as_string(), character) != std::string_view::npos;
  };
  while (ends != Ends::kRight && !text.empty() && goes(text.substr(0, char_size(text[0])))) {
    text.remove_prefix(char_size(text[0]));
  }
  while (ends != Ends::kLeft && !text.empty()) {
    std::size_t start = text.size();
    previous_char(text, start);
    if (!goes(text.substr(start))) break;
    text = text.substr(0, start);
  }
  return text;
}

std::size_t search(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

Items split(const MixedText& source, const Value& separator, std::int64_t most) {
  if (separator.is(Type::kNone)) return split_words(source, most);
  std::string_view text = source.bytes();
  const std::string& mark = separator.as_string();
  if (mark.empty()) fail("the separator is empty");
  Items parts;
  for (std::size_t at = 0; std::ssize(parts) != most && (at = search(text, mark)) != std::string_view::npos;) {
    parts.push_back(Value::string(source.part(text.substr(0, at))));
    text.remove_prefix(at + mark.size());
  }
  parts.push_back(Value::string(source.part(text)));
  return parts;
}

Items split_from_end(const MixedText& source, const Value& separator, std::int64_t most) {
  const Value mirrored = separator.is(Type::kNone) ? separator : Value::string(reversed(separator.as_text()));
  Items parts = split(reversed(source), mirrored, most);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = Value::string(reversed(part.as_text()));
  return parts;
}

Items split_lines(const MixedText& source) {
  const std::string_view text = source.bytes();
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  Items lines;
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = at;
    if (kLineEnds.find(next_char(text, at)) == std::u32string_view::npos) continue;
    lines.push_back(Value::string(source.part(text.substr(start, end - start))));
    if (text.substr(end, 2) == "\r\n") ++at;
    start = at;
  }
  if (start < text.size()) lines.push_back(Value::string(source.part(text.substr(start))));
  return lines;
}

MixedText join(const Items& items, const MixedText& separator) {
  MixedText text;
  for (const Value& item : items) {
    if (&item != &items.front()) append(text, separator);
    append(text, item.as_text());
  }
  return text;
}

MixedText replace(const MixedText& source, std::string_view old, const MixedText& replacement, std::int64_t most) {
  const std::string_view text = source.bytes();
  MixedText result;
  std::size_t written = 0;
  std::size_t from = 0;
  for (std::int64_t count = 0; count != most && from <= text.size(); ++count) {
    const std::size_t at = search(text, old, from);
    if (at == std::string_view::npos) break;
    append(result, source, text.substr(written, at - written));
    append(result, replacement);
    written = at + old.size();
    // An empty string matches between any two characters.
    from = !old.empty() ? written : at + (at < text.size() ? char_size(text[at]) : 1);
  }
  append(result, source, text.substr(written));
  return result;
}

MixedText reversed(const MixedText& source) {
  const std::string_view text = source.bytes();
  MixedText result;
  for (std::size_t at = text.size(); at > 0;) {
    previous_char(text, at);
    result.append(source, text.substr(at, char_size(text[at])));
  }
  return result;
}

MixedText escape_html(const MixedText& source) {
  constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  MixedText result = source;
  for (const auto& [character, entity] : kEntities) result = replace(result, character, MixedText::own(entity), -1);
  return result;
}

MixedText change_case(const MixedText& source, Case wanted) {
  constexpr char32_t kSigma = 0x3A3;
  constexpr char32_t kFinalSigma = 0x3C2;
  const std::string_view text = source.bytes();
  MixedText result;
  char32_t previous = ' ';
  for (std::size_t at = 0; at < text.size();) {
    const bool capital = wanted != Case::kLower && (wanted == Case::kUpper || at == 0 || starts_word(wanted, previous));
    const std::string_view character = text.substr(at, char_size(text[at]));
    const char32_t code = next_char(text, at);
    std::size_t after = at;
    std::string changed;
    if (capital) {
      changed = capitals_of(code, wanted == Case::kUpper || wanted == Case::kTitleFilter);
    } else if (code == kSigma && has_case(previous) && (at == text.size() || !has_case(next_char(text, after)))) {
      append_utf8(changed, kFinalSigma);
    } else {
      append_lowercase(changed, code);
    }
    result.append_for(source, character, changed);
    previous = code;
  }
  return result;
}

}  // namespace strop::jinja

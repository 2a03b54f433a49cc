#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/unicode_tables.h"
#include "text/utf8.h"

namespace strop {
namespace {

template <class Range, std::size_t N>
const Range* find_range(const Range (&table)[N], char32_t code) {
  if (code < table[0].first) return nullptr;
  const Range* range = std::ranges::upper_bound(table, code, {}, &Range::first) - 1;
  return code <= range->last ? range : nullptr;
}

using Codes = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(Codes& codes) {
  for (auto start = codes.begin(); start != codes.end();) {
    const auto end = std::find_if(start + 1, codes.end(), [](auto code) { return combining_class(code) == 0; });
    if (!std::ranges::is_sorted(start, end, {}, combining_class)) {
      std::ranges::stable_sort(start, end, {}, combining_class);
    }
    start = end;
  }
}

// Appends decomposed characters in their final form, and clears them.
void flush(Codes& codes, bool composed, std::string& text) {
  if (codes.size() > 1) {
    order_marks(codes);
    if (composed) {
      const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
      codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    }
  }
  for (const utf8proc_int32_t code : codes) append_utf8(text, code);
  codes.clear();
}

}  // namespace

bool is_whitespace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
         code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

bool is_numeric(char32_t code) { return find_range(unicode_tables::kNumeric, code) != nullptr; }
bool is_punctuation(char32_t code) { return find_range(unicode_tables::kPunctuation, code) != nullptr; }
bool is_word(char32_t code) { return find_range(unicode_tables::kWord, code) != nullptr; }
bool is_mark(char32_t code) { return find_range(unicode_tables::kMark, code) != nullptr; }
bool is_nonspacing_mark(char32_t code) { return find_range(unicode_tables::kNonspacingMark, code) != nullptr; }
bool is_control(char32_t code) { return find_range(unicode_tables::kControl, code) != nullptr; }

std::size_t skip_whitespace_backward(std::string_view text, std::size_t position) {
  for (std::size_t start = position; start > 0 && is_whitespace(previous_char(text, start));) position = start;
  return position;
}

std::size_t skip_whitespace(std::string_view text, std::size_t position) {
  for (std::size_t end = position; end < text.size() && is_whitespace(next_char(text, end));) position = end;
  return position;
}

void append_lowercase(std::string& text, char32_t code) {
  if (code == 0x130) {
    text += "i\u0307";  // The one character whose lower case is two.
  } else if (const auto* range = find_range(unicode_tables::kNewLowercase, code)) {
    append_utf8(text, code + range->value);
  } else {
    append_utf8(text, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
  }
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  Codes pending;
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_char(text, position);
    if (code < 0x80) {
      // ASCII never joins what precedes it, but a mark may yet join it.
      flush(pending, form.composed, result);
      pending.push_back(static_cast<utf8proc_int32_t>(code));
    } else if (find_range(unicode_tables::kNormalizable, code) != nullptr) {
      std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most.
      const auto count =
          utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
      pending.insert(pending.end(), parts.begin(), parts.begin() + count);
    } else {
      flush(pending, form.composed, result);
      append_utf8(result, code);
    }
  }
  flush(pending, form.composed, result);
  return result;
}

std::size_t grapheme_size(std::string_view text) {
  const auto next_code = [&](std::size_t& position) {
    const char32_t code = next_char(text, position);
    // Graphemes follow Unicode 17, one version past the stand-ins, which added these combining marks.
    const bool new_mark = (code >= 0x1ACF && code <= 0x1ADD) || (code >= 0x1AE0 && code <= 0x1AEB);
    return static_cast<utf8proc_int32_t>(new_mark ? U'\u0300' : older_stand_in(code));
  };
  std::size_t size = 0;
  utf8proc_int32_t state = 0;
  utf8proc_int32_t previous = next_code(size);
  for (std::size_t end = size; end < text.size(); size = end) {
    const utf8proc_int32_t code = next_code(end);
    if (utf8proc_grapheme_break_stateful(previous, code, &state)) break;
    previous = code;
  }
  return size;
}

char32_t older_stand_in(char32_t code) {
  const auto* range = find_range(unicode_tables::kStandIn, code);
  return range != nullptr ? range->value : code;
}

}  // namespace strop

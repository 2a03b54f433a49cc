#pragma once

#include <utf8proc.h>

#include <string_view>

#include "text/utf8.h"

namespace strop {

inline utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }
inline bool is_capital(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LU; }
inline bool is_small_letter(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LL; }
inline bool is_caseless(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LO || code == U'ー'; }
inline bool is_any_letter(char32_t code) { return is_capital(code) || is_small_letter(code) || is_caseless(code); }
inline bool is_ascii_digit(char32_t code) { return code >= '0' && code <= '9'; }
inline bool is_among(char32_t code, std::u32string_view set) { return set.find(code) != std::u32string_view::npos; }

/// Chinese and Japanese, and their punctuation.
inline bool is_chinese_or_japanese(char32_t code) {
  return (code >= 0x2E80 && code <= 0x312F) || (code >= 0x3190 && code <= 0x9FFF) ||
         (code >= 0xF900 && code <= 0xFAFF) || (code >= 0xFF00 && code <= 0xFF9F) ||
         (code >= 0x20000 && code <= 0x3FFFF);
}

/// A letter, accent or digit of a script that puts spaces between its words.
inline bool is_in_spaced_word(char32_t code) {
  const bool is_southeast_asian = (code >= 0xE00 && code <= 0x109F) || (code >= 0x1780 && code <= 0x17FF);
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ND && !is_southeast_asian &&
         !is_chinese_or_japanese(code);
}

// These give zero at the text's edge.
inline char32_t char_at(std::string_view text, std::size_t position) {
  return position < text.size() ? next_char(text, position) : 0;
}
inline char32_t char_before(std::string_view text, std::size_t position) {
  return position > 0 ? previous_char(text, position) : 0;
}

}  // namespace strop

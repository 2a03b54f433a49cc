#pragma once

#include <unicode/utf8.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace strop {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

/// The length of the longest prefix that is UTF-8.
std::size_t valid_utf8_size(std::string_view bytes);
inline bool is_utf8(std::string_view bytes) { return valid_utf8_size(bytes) == bytes.size(); }
/// The length of an ending that further bytes could still make a character.
std::size_t incomplete_utf8_size(std::string_view bytes);
/// Puts U+FFFD in place of each broken sequence.
std::string repair_utf8(std::string_view bytes);
void append_utf8(std::string& text, char32_t code);

inline bool is_continuation_byte(char byte) { return U8_IS_TRAIL(byte); }

// The rest is for text that is known to be UTF-8.

inline std::size_t char_size(char first_byte) { return 1 + U8_COUNT_TRAIL_BYTES_UNSAFE(first_byte); }

/// The character at `position`, which moves past it.
inline char32_t next_char(std::string_view text, std::size_t& position) {
  UChar32 code = 0;
  U8_NEXT_UNSAFE(text, position, code);
  return code;
}

/// The character before `position`, which moves to its start.
inline char32_t previous_char(std::string_view text, std::size_t& position) {
  U8_BACK_1_UNSAFE(text, position);
  std::size_t start = position;
  return next_char(text, start);
}

}  // namespace strop

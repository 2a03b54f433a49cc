#pragma once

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

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// The rest is for text that is known to be UTF-8.

inline std::size_t char_size(char first_byte) {
  const auto byte = static_cast<unsigned char>(first_byte);
  return 1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

/// The character at `position`, which moves past it.
inline char32_t next_char(std::string_view text, std::size_t& position) {
  const std::size_t size = char_size(text[position]);
  char32_t code = static_cast<unsigned char>(text[position++]);
  if (size > 1) code &= 0x7FU >> size;
  for (std::size_t i = 1; i < size; ++i) code = code << 6 | (text[position++] & 0x3F);
  return code;
}

/// The character before `position`, which moves to its start.
inline char32_t previous_char(std::string_view text, std::size_t& position) {
  while (is_continuation_byte(text[--position])) {
  }
  std::size_t start = position;
  return next_char(text, start);
}

}  // namespace strop

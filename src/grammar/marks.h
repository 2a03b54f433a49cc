#pragma once

#include <string>
#include <string_view>

// A mark is a token that structures a reply, such as <tool_call>. In a marked text it stands as its spelling between
// two bytes that UTF-8 never has, so ordinary tokens that spell the same characters cannot pass for it.
namespace strop {

inline constexpr char kSpecialMark = '\xFF';  ///< begins a token that adds nothing to a text
inline constexpr char kPlainMark = '\xFD';    ///< begins one that is its spelling where it structures nothing
inline constexpr char kMarkEnd = '\xFE';

inline bool begins_mark(char byte) { return byte == kSpecialMark || byte == kPlainMark; }

inline std::string marked(std::string_view spelling, bool is_special) {
  return (is_special ? kSpecialMark : kPlainMark) + std::string(spelling) + kMarkEnd;
}

/// The text that a reader sees. `text` holds only whole marks.
inline std::string unmarked(std::string_view text) {
  std::string seen;
  bool is_hidden = false;
  for (const char byte : text) {
    if (begins_mark(byte) || byte == kMarkEnd) {
      is_hidden = byte == kSpecialMark;
    } else if (!is_hidden) {
      seen += byte;
    }
  }
  return seen;
}

}  // namespace strop

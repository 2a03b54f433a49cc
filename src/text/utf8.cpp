#include "text/utf8.h"

#include <cstdint>
#include <cstring>

namespace strop {
namespace {

// Moves past a character, or else past the longest start of one, which Unicode replaces as a unit.
bool skip_sequence(std::string_view bytes, std::size_t& position) {
  UChar32 code = 0;
  U8_NEXT(bytes.data(), position, bytes.size(), code);
  return code >= 0;
}

bool starts_with_ascii_word(std::string_view bytes) {
  std::uint64_t word = 0;
  if (bytes.size() < sizeof word) return false;
  std::memcpy(&word, bytes.data(), sizeof word);
  return (word & 0x8080808080808080) == 0;
}

}  // namespace

std::size_t valid_utf8_size(std::string_view bytes) {
  std::size_t position = 0;
  while (position < bytes.size()) {
    if (starts_with_ascii_word(bytes.substr(position))) {
      position += sizeof(std::uint64_t);
      continue;
    }
    std::size_t next = position;
    if (!skip_sequence(bytes, next)) break;
    position = next;
  }
  return position;
}

std::size_t incomplete_utf8_size(std::string_view bytes) {
  std::ptrdiff_t complete = std::ssize(bytes);
  U8_TRUNCATE_IF_INCOMPLETE(reinterpret_cast<const std::uint8_t*>(bytes.data()), 0, complete);
  return bytes.size() - complete;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = valid_utf8_size(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += kReplacementCharacter;
    std::size_t broken = 0;
    skip_sequence(bytes, broken);
    bytes.remove_prefix(broken);
  }
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  char bytes[U8_MAX_LENGTH];
  std::size_t size = 0;
  U8_APPEND_UNSAFE(bytes, size, code);
  text.append(bytes, size);
}

}  // namespace strop

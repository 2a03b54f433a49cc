#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace strop {
namespace {

struct Sequence {
  std::size_t size;
  bool complete;
};

bool starts_long_char(unsigned char byte) { return byte >= 0xC2 && byte <= 0xF4; }

// The character at the front, or else the longest start of one, which Unicode replaces as a unit.
Sequence first_sequence(std::string_view bytes) {
  const auto first = static_cast<unsigned char>(bytes[0]);
  if (!starts_long_char(first)) return {1, first < 0x80};
  // These bounds on the second byte exclude overlong forms, surrogates and values past U+10FFFF.
  int low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  int high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  const std::size_t wanted = char_size(bytes[0]);
  std::size_t size = 1;
  for (; size < std::min(wanted, bytes.size()); ++size) {
    const int byte = static_cast<unsigned char>(bytes[size]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xBF;
  }
  return {size, size == wanted};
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
    const Sequence sequence = first_sequence(bytes.substr(position));
    if (!sequence.complete) break;
    position += sequence.size;
  }
  return position;
}

std::size_t incomplete_utf8_size(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(3, bytes.size()); ++size) {
    const std::string_view ending = bytes.substr(bytes.size() - size);
    if (!starts_long_char(ending[0])) continue;
    const Sequence sequence = first_sequence(ending);
    return !sequence.complete && sequence.size == size ? size : 0;
  }
  return 0;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const std::size_t valid = valid_utf8_size(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(first_sequence(bytes).size);
  }
}

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  text.append(bytes, bytes + size);
}

}  // namespace strop

#pragma once

#include <string>
#include <string_view>

// Byte-level vocabularies spell each of the 256 bytes as one printable character, such as "Ġ" for a space.
namespace strop {

void append_byte_spelling(std::string& spelling, std::string_view bytes);
/// The reverse. A spelling with any character outside the alphabet stands for itself.
std::string spelled_bytes(std::string_view spelling);

}  // namespace strop

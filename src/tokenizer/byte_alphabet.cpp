#include "tokenizer/byte_alphabet.h"

#include <array>

#include "text/utf8.h"

namespace strop {
namespace {

constexpr char32_t kCodeLimit = 256 + 68;

struct Alphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<int, kCodeLimit> byte_of_code{};
};

// Printable Latin-1 stands for itself; the other 68 bytes take the code points from 256 on.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  char32_t spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char32_t code = printable ? byte : spare++;
    alphabet.code_of_byte[byte] = code;
    alphabet.byte_of_code[code] = byte;
  }
  return alphabet;
}();

}  // namespace

void append_byte_spelling(std::string& spelling, std::string_view bytes) {
  for (const unsigned char byte : bytes) append_utf8(spelling, kAlphabet.code_of_byte[byte]);
}

std::string spelled_bytes(std::string_view spelling) {
  std::string bytes;
  for (std::size_t position = 0; position < spelling.size();) {
    const char32_t code = next_char(spelling, position);
    if (code >= kCodeLimit || kAlphabet.byte_of_code[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.byte_of_code[code]);
  }
  return bytes;
}

}  // namespace strop

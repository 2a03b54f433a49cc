#include "tokenizer/token_text.h"

#include <array>

#include "text/utf8.h"
#include "tokenizer/byte_alphabet.h"

namespace strop {

std::string token_bytes(const Tokenizer& tokenizer, TokenId id) {
  if (id >= tokenizer.vocab_size()) return "";
  const std::string alone = tokenizer.decode({&id, 1});
  if (const std::string spelling = tokenizer.token(id); alone.find(kReplacementCharacter) != std::string::npos &&
                                                        spelling.find(kReplacementCharacter) == std::string::npos) {
    const bool is_byte = spelling.size() == 6 && spelling.starts_with("<0x");
    return is_byte ? std::string(1, static_cast<char>(std::stoi(spelling.substr(3, 2), nullptr, 16)))
                   : spelled_bytes(spelling);
  }
  // A text's first token may lose its leading space.
  const std::string twice = tokenizer.decode(std::array{id, id});
  return twice.starts_with(alone) ? twice.substr(alone.size()) : alone;
}

}  // namespace strop

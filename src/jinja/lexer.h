#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop::jinja {

enum class TokenKind { kText, kOpenPrint, kOpenBlock, kClose, kName, kString, kInteger, kFloat, kSymbol, kEnd };

struct Token {
  TokenKind kind;
  std::string text;  ///< a string's is unescaped
  int line;
};

/// Lexes as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd. `line` follows the work, so
/// that the caller can say where an Error arose.
std::vector<Token> lex(std::string_view source, int& line);

}  // namespace strop::jinja

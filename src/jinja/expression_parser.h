#pragma once

#include <initializer_list>

#include "jinja/lexer.h"
#include "jinja/syntax.h"

namespace strop::jinja {

/// Reads tokens, and Jinja's expressions from them.
class ExpressionParser {
 protected:
  ExpressionParser(std::string_view source, int& line) : tokens_(lex(source, line)), line_(line) {}

  const Token& peek() const { return tokens_[position_]; }
  const Token& next();
  /// Whether that name or symbol comes `ahead` tokens from here.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool skip(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(TokenKind kind, std::string_view what);
  [[noreturn]] void unexpected(std::string_view what);

  template <class... Children>
  Node node(Syntax kind, std::string name, Children&&... children) const {
    Node result{.kind = kind, .line = line_, .name = std::move(name)};
    (adopt(result, std::forward<Children>(children)), ...);
    return result;
  }
  static void adopt(Node& parent, Node&& child);
  Node literal(Value value) const;

  Node expression();
  /// Stops before `if`.
  Node disjunction();
  Node primary();
  /// One item, or a tuple of several without brackets.
  Node tuple_of(Node (ExpressionParser::*item)());
  Node filter(Node subject);
  /// Calls `item` for each entry up to `closer`, with commas between them.
  void each_until(std::string_view closer, const std::function<void()>& item);

  int depth_ = 0;

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(std::size_t level);
  Node signed_term();
  Node postfix(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  Node with_arguments(Node call);
  Node number();

  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int& line_;
};

}  // namespace strop::jinja

#include "jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/platform.h"

namespace strop::jinja {

const Token& ExpressionParser::next() {
  const Token& token = peek();
  line_ = token.line;
  if (token.kind != TokenKind::kEnd) ++position_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Token& token = tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::skip(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!skip(word)) unexpected(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::expect(TokenKind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return next().text;
}

void ExpressionParser::unexpected(std::string_view what) { fail("expected {}, found '{:.40}'", what, next().text); }

void ExpressionParser::adopt(Node& parent, Node&& child) {
  parent.depth = std::max(parent.depth, child.depth + 1);
  check_nesting(parent.depth);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::literal(Value value) const {
  return {.kind = Syntax::kLiteral, .line = line_, .value = std::move(value)};
}

void ExpressionParser::each_until(std::string_view closer, const std::function<void()>& item) {
  while (!skip(closer)) {
    item();
    if (!sees(closer)) expect(",");
  }
}

Node ExpressionParser::tuple_of(Node (ExpressionParser::*item)()) {
  Node first = (this->*item)();
  if (!sees(",")) return first;
  Node tuple = node(Syntax::kTuple, "", std::move(first));
  while (skip(",") && peek().kind != TokenKind::kClose && !sees(")") && !sees("in")) adopt(tuple, (this->*item)());
  return tuple;
}

Node ExpressionParser::expression() {
  const Descent descent(depth_, kMaxNesting);
  Node value = disjunction();
  while (skip("if")) {
    Node condition = disjunction();
    value =
        node(Syntax::kConditional, "", std::move(condition), std::move(value), skip("else") ? expression() : Node());
  }
  return value;
}

Node ExpressionParser::disjunction() {
  Node left = conjunction();
  while (skip("or")) left = node(Syntax::kOr, "", std::move(left), conjunction());
  return left;
}

Node ExpressionParser::conjunction() {
  Node left = negation();
  while (skip("and")) left = node(Syntax::kAnd, "", std::move(left), negation());
  return left;
}

Node ExpressionParser::negation() {
  if (!skip("not")) return comparison();
  const Descent descent(depth_, kMaxNesting);
  return node(Syntax::kNot, "", negation());
}

Node ExpressionParser::comparison() {
  constexpr std::array kOperators = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = node(Syntax::kComparison, "", arithmetic(0));
  for (;;) {
    const bool negated = sees("in", 1) && skip("not");
    if (std::ranges::none_of(kOperators, [&](const char* word) { return sees(word); })) break;
    const std::string name = (negated ? "not " : "") + next().text;
    adopt(chain, node(Syntax::kKeyword, name, arithmetic(0)));
  }
  return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
}

Node ExpressionParser::arithmetic(std::size_t level) {
  // Loosest first. Unlike Python's, Jinja's power groups to the left and binds looser than a sign.
  static const std::vector<std::vector<std::string_view>> levels = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
  if (level == levels.size()) {
    Node term = signed_term();
    while (sees("|") || sees("is")) term = next().text == "|" ? filter(std::move(term)) : test(std::move(term));
    return term;
  }
  Node left = arithmetic(level + 1);
  while (std::ranges::any_of(levels[level], [&](std::string_view word) { return sees(word); })) {
    const std::string& name = next().text;
    left = node(Syntax::kBinary, name, std::move(left), arithmetic(level + 1));
  }
  return left;
}

Node ExpressionParser::signed_term() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Descent descent(depth_, kMaxNesting);
  const std::string& name = next().text;
  return node(Syntax::kSign, name, signed_term());
}

Node ExpressionParser::number() {
  const Token& token = next();
  const char* end = token.text.data() + token.text.size();
  std::int64_t integer = 0;
  double real = 0;
  const bool whole = token.kind == TokenKind::kInteger;
  const auto read =
      whole ? std::from_chars(token.text.data(), end, integer) : platform::from_chars(token.text.data(), end, real);
  if (read.ec != std::errc()) fail("the number {:.40} does not fit in 64 bits", token.text);
  return literal(whole ? Value::integer(integer) : Value::real(real));
}

Node ExpressionParser::primary() {
  if (peek().kind == TokenKind::kInteger || peek().kind == TokenKind::kFloat) return number();
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += next().text;
    return literal(Value::own_string(std::move(text)));
  }
  if (skip("true") || skip("True")) return literal(Value::boolean(true));
  if (skip("false") || skip("False")) return literal(Value::boolean(false));
  if (skip("none") || skip("None")) return literal(Value::none());
  if (skip("(")) {
    Node inner = sees(")") ? node(Syntax::kTuple, "") : tuple_of(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (skip("[")) {
    Node list = node(Syntax::kList, "");
    each_until("]", [&] { adopt(list, expression()); });
    return list;
  }
  if (skip("{")) {
    Node dict = node(Syntax::kDict, "");
    each_until("}", [&] {
      adopt(dict, expression());
      expect(":");
      adopt(dict, expression());
    });
    return dict;
  }
  return node(Syntax::kName, expect(TokenKind::kName, "an expression"));
}

Node ExpressionParser::postfix(Node subject) {
  for (;;) {
    if (sees("(")) {
      subject = with_arguments(node(Syntax::kCall, "", std::move(subject)));
    } else if (skip("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (!skip(".")) {
      return subject;
    } else if (peek().kind == TokenKind::kInteger) {
      subject = node(Syntax::kItem, "", std::move(subject), number());
    } else {
      subject = node(Syntax::kAttribute, expect(TokenKind::kName, "an attribute"), std::move(subject));
      subject.value = Value::own_string(subject.name);
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? literal(Value::none()) : expression(); };
  Node start = sees(":") ? bound() : expression();
  if (!skip(":")) return node(Syntax::kItem, "", std::move(subject), std::move(start));
  Node slice = node(Syntax::kSlice, "", std::move(subject), std::move(start), bound());
  skip(":");
  adopt(slice, bound());
  return slice;
}

Node ExpressionParser::with_arguments(Node call) {
  if (!skip("(")) return call;
  each_until(")", [&] {
    if (sees("*") || sees("**")) {
      const std::string& stars = next().text;
      return adopt(call, node(Syntax::kKeyword, stars, expression()));
    }
    if (!sees("=", 1)) return adopt(call, expression());
    const std::string& name = expect(TokenKind::kName, "an argument's name");
    expect("=");
    Node keyword = node(Syntax::kKeyword, name, expression());
    keyword.value = Value::own_string(name);
    adopt(call, std::move(keyword));
  });
  return call;
}

Node ExpressionParser::filter(Node subject) {
  return with_arguments(node(Syntax::kFilter, expect(TokenKind::kName, "a filter"), std::move(subject)));
}

Node ExpressionParser::test(Node subject) {
  const bool negated = skip("not");
  Node result = node(Syntax::kTest, expect(TokenKind::kName, "a test"), std::move(subject));
  const bool has_operand = peek().kind == TokenKind::kSymbol
                               ? sees("[") || sees("{")
                               : peek().kind != TokenKind::kClose && !sees("else") && !sees("or") && !sees("and");
  if (has_operand) {
    adopt(result, postfix(primary()));
  } else {
    result = with_arguments(std::move(result));
  }
  if (negated) result = node(Syntax::kNot, "", std::move(result));
  return result;
}

}  // namespace strop::jinja

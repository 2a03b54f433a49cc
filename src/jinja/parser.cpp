#include <algorithm>

#include "base/error.h"
#include "jinja/expression_parser.h"

namespace strop::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, int& line) : ExpressionParser(source, line) {}

  // Stops before the name of one of the tags `ends`; with none, at the end of the source.
  Node body(std::initializer_list<std::string_view> ends) {
    const Descent descent(depth_, kMaxNesting);
    Node result = node(Syntax::kBody, "");
    for (;;) {
      const Token& token = next();
      if (token.kind == TokenKind::kEnd) break;
      if (token.kind == TokenKind::kText) {
        adopt(result, node(Syntax::kPrint, "", literal(Value::own_string(token.text))));
        continue;
      }
      if (token.kind == TokenKind::kOpenPrint) {
        adopt(result, node(Syntax::kPrint, "", tuple_of(&Parser::expression)));
      } else if (std::ranges::any_of(ends, [&](std::string_view end) { return sees(end); })) {
        return result;
      } else {
        adopt(result, statement());
      }
      expect(TokenKind::kClose, "the end of the tag");
    }
    if (ends.size() != 0) fail("'{}' is missing", *std::prev(ends.end()));
    return result;
  }

 private:
  Node block(std::initializer_list<std::string_view> ends) {
    skip(":");
    expect(TokenKind::kClose, "the end of the tag");
    return body(ends);
  }

  // A block that `break` cannot leave.
  Node closed_block(std::string_view end) {
    const int loops = std::exchange(loops_, 0);
    Node result = block({end});
    expect(end);
    loops_ = loops;
    return result;
  }

  Node statement() {
    const std::string& tag = expect(TokenKind::kName, "a tag");
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "macro") return macro();
    if (tag == "filter") return node(Syntax::kPrint, "", capture(true, "endfilter"));
    // transformers' own tag, which marks the assistant's text for training.
    if (tag == "generation") return node(Syntax::kPrint, "", capture(false, "endgeneration"));
    if (tag == "break" || tag == "continue") {
      if (loops_ == 0) fail("'{}' is outside a loop", tag);
      return node(tag == "break" ? Syntax::kBreak : Syntax::kContinue, "");
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("'{}' closes nothing that is open", tag);
    fail("the tag '{}' is not supported", tag);
  }

  Node if_statement() {
    Node result = node(Syntax::kIf, "");
    do {
      adopt(result, tuple_of(&Parser::disjunction));
      adopt(result, block({"elif", "else", "endif"}));
    } while (skip("elif"));
    if (skip("else")) {
      adopt(result, literal(Value::boolean(true)));
      adopt(result, block({"endif"}));
    }
    expect("endif");
    return result;
  }

  Node for_statement() {
    Node result = node(Syntax::kFor, "", target());
    expect("in");
    adopt(result, tuple_of(&Parser::disjunction));
    adopt(result, skip("if") ? expression() : Node());
    if (sees("recursive")) fail("a 'recursive' loop is not supported");
    ++loops_;
    adopt(result, block({"else", "endfor"}));
    --loops_;
    adopt(result, skip("else") ? block({"endfor"}) : node(Syntax::kBody, ""));
    expect("endfor");
    return result;
  }

  Node target() {
    Node result = tuple_of(&Parser::primary);
    check_target(result);
    return result;
  }

  static void check_target(const Node& target) {
    if (target.kind != Syntax::kName && target.kind != Syntax::kTuple) fail("only names can be assigned to");
    for (const Node& part : target.children) check_target(part);
  }

  Node set_statement() {
    Node place = target();
    if (skip(".")) {
      place = node(Syntax::kAttribute, expect(TokenKind::kName, "an attribute"), std::move(place));
      place.value = Value::own_string(place.name);
    }
    Node result = node(Syntax::kSet, "", std::move(place));
    adopt(result, skip("=") ? tuple_of(&Parser::expression) : capture(skip("|"), "endset"));
    return result;
  }

  // The filters come first in the source, and apply to the block after them.
  Node capture(bool has_filter, std::string_view end) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = skip("|")) filters.push_back(filter(Node()));
    Node result = node(Syntax::kCapture, "", closed_block(end));
    for (Node& outer : filters) {
      outer.depth = std::max(outer.depth, result.depth + 1);
      check_nesting(outer.depth);
      outer.children[0] = std::move(result);
      result = std::move(outer);
    }
    return result;
  }

  Node macro() {
    const std::string& name = expect(TokenKind::kName, "the macro's name");
    std::vector<Node> parameters;
    expect("(");
    each_until(")", [&] {
      const std::string& parameter = expect(TokenKind::kName, "a parameter");
      parameters.push_back(node(Syntax::kKeyword, parameter, skip("=") ? expression() : Node()));
    });
    Node result = node(Syntax::kMacro, name, closed_block("endmacro"));
    for (Node& parameter : parameters) adopt(result, std::move(parameter));
    return result;
  }

  int loops_ = 0;
};

}  // namespace

Node parse(std::string_view source, int& line) { return Parser(source, line).body({}); }

}  // namespace strop::jinja

#pragma once

#include <functional>
#include <map>

#include "grammar/shapes.h"
#include "grammar/text_rules.h"

namespace strop {

/// How a model writes values.
struct ValueSyntax {
  /// If not empty, these bytes stand on both sides of a string in the place of quotes, and nothing in it is escaped. A
  /// key of the characters kBareKey then needs none.
  std::string string_mark{};
  bool has_any_order = false;  ///< otherwise an object's members come in the schema's order

  static constexpr std::string_view kBareKey = R"([\w$@.\-\x80-\U0010FFFF]+)";
};

/// Adds the spellings of values to a grammar.
class ValueRules {
 public:
  using Node = Grammar::Node;

  /// The spelling of an object's members, for a syntax that has its own.
  struct MemberSyntax {
    std::function<Node(const ObjectShape::Member&)> named;  ///< these two give a rule
    std::function<Node(const ObjectShape::Extra&)> extra;
    Node separator = Grammar::kReturn;  ///< a rule
  };

  ValueRules(Grammar& grammar, ValueSyntax syntax);

  /// A rule for each of the shapes.
  std::vector<Node> add(const Shapes& shapes);
  /// A rule for a shape whose parts have the given rules.
  Node rule(const Shape& shape, std::span<const Node> rules);
  /// A rule for an object's members, without anything around them.
  Node members(const ObjectShape& object, const MemberSyntax& syntax);
  /// Nothing, a space, or a line break and a limited indent.
  Node blank(Node next) { return grammar_.call(blank_, next); }

 private:
  struct Choice {
    Node rule;
    bool is_required = false;
  };

  Node quoted(Node inside);
  Node string(const TextShape& text);
  Node string(std::string_view text, Node next);
  Node key(std::string_view name, Node next);
  Node colon(Node next);
  Node constant(const OrderedJson& value, Node next);
  Node array(const ArrayShape& shape, std::span<const Node> rules);
  Node object(const ObjectShape& shape, std::span<const Node> rules);
  Node in_any_order(std::span<const Choice> once, std::span<const Node> often, Node separator, bool may_be_empty);
  Node in_order(const ObjectShape& object, std::span<const Choice> named, std::span<const Node> extras, Node separator);

  Grammar& grammar_;
  ValueSyntax syntax_;
  TextRules plain_;
  TextRules inside_string_;
  Node blank_;
  Node comma_;
  std::optional<Language> bare_keys_;
  std::map<std::pair<SharedLanguage, std::optional<std::uint64_t>>, Node> strings_;
  std::map<SharedLanguage, Node> numbers_;
};

}  // namespace strop

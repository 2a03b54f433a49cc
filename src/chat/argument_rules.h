#pragma once

#include "chat/argument_reader.h"
#include "grammar/value_rules.h"
#include "strop/chat.h"

namespace strop {

/// Adds the arguments of tools to a grammar, in a format's syntax. They may come in any order.
class ArgumentRules {
 public:
  using Node = Grammar::Node;

  /// `format` is resolved.
  ArgumentRules(Grammar& grammar, const ToolFormat& format);

  /// Fills `typed` if the syntax needs it. Throws Error for a schema that cannot be enforced.
  Node rule(const Tool& tool, TypedTexts& typed);
  Node blank(Node next) { return values_.blank(next); }

 private:
  Node xml_rule(const Shapes& shapes, std::span<const Node> rules, TypedTexts& typed);
  Node xml_value(const Shape& shape, std::span<const Node> rules, const SharedLanguage& not_strings);
  Node xml_text(const TextShape& text, const SharedLanguage& not_strings);
  SharedLanguage typed_texts(unsigned types);
  const Language& matching(std::string_view expression);

  Grammar& grammar_;
  bool is_xml_;
  ValueRules values_;
  TextRules plain_;
  std::map<unsigned, SharedLanguage> typed_texts_;
  std::map<std::string_view, Language> languages_;
  std::map<std::tuple<SharedLanguage, std::optional<std::uint64_t>, SharedLanguage>, Node> xml_texts_;
};

}  // namespace strop

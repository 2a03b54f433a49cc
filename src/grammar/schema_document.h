#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "grammar/shapes.h"

namespace strop {

/// A parsed JSON Schema: its keywords checked for type, its references, and errors that say where they are.
class SchemaDocument {
 public:
  using Node = const OrderedJson*;

  SchemaDocument(std::string_view text, SchemaOptions options, Effort& effort);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  Node root() const { return &root_; }
  /// A member of any object in the document, in logarithmic time. Null if there is none.
  Node member(Node object, std::string_view key);
  /// Null if the schema lacks the keyword. Throws Error if its value is of another kind.
  Node keyword(Node schema, std::string_view name, OrderedJson::Kind kind);
  std::optional<std::uint64_t> count(Node schema, std::string_view name);
  /// What the schema's "$ref" points to. Null if it has none.
  Node referent(Node schema);
  /// The texts in which a pattern matches. Null if it cannot be enforced and the options allow that.
  SharedLanguage pattern(Node schema, std::string_view name, const std::string& expression);

  /// For a mistake in the schema.
  [[noreturn]] void reject(Node schema, std::string_view problem) const;
  /// For a keyword that cannot be enforced. It returns only if the options say to ignore such a one.
  void refuse(Node schema, std::string_view name, std::string_view reason = {}) const;

 private:
  SchemaOptions options_;
  Effort& effort_;
  OrderedJson root_;
  std::map<Node, std::map<std::string_view, Node>> indexes_;
  std::map<std::string, SharedLanguage> patterns_;
};

/// The same for two values exactly if JSON Schema calls them equal.
std::string canonical_json(const OrderedJson& value);

}  // namespace strop

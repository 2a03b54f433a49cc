#pragma once

#include <set>

#include "grammar/schema_document.h"

namespace strop {

/// Sets of JSON Schema's types, as bits. A number is an integer or a fraction.
namespace json_types {
inline constexpr unsigned kNull = 1;
inline constexpr unsigned kBoolean = 2;
inline constexpr unsigned kInteger = 4;
inline constexpr unsigned kFraction = 8;
inline constexpr unsigned kString = 16;
inline constexpr unsigned kArray = 32;
inline constexpr unsigned kObject = 64;
inline constexpr unsigned kAll = 127;

unsigned of(const OrderedJson& value);
}  // namespace json_types

/// Schemas that a value must all satisfy.
using Conjunction = std::vector<SchemaDocument::Node>;

/// One way through a conjunction's unions.
struct SchemaCase {
  /// Another branch of a "oneOf", which the value must not satisfy.
  struct Rival {
    SchemaDocument::Node owner;
    SchemaDocument::Node branch;
  };

  Conjunction schemas;  ///< their references and combinations are accounted for, so only their other keywords are left
  unsigned types = json_types::kAll;
  std::vector<Rival> rivals;
  std::vector<std::string_view> tags;  ///< properties that a "discriminator" needs
};

/// Works out "$ref", "allOf", "anyOf" and "oneOf", and answers what the resulting cases ask of a value.
class SchemaCases {
 public:
  using Node = SchemaDocument::Node;

  SchemaCases(SchemaDocument& document, Effort& effort) : document_(document), effort_(effort) {}

  std::vector<SchemaCase> expand(const Conjunction& schemas);
  /// Refuses a "oneOf" unless nothing that is written for this case can satisfy another of its branches.
  void check_rivals(const SchemaCase& chosen);

  /// Whether any of its schemas has one of these keywords.
  bool has(const SchemaCase& chosen, std::initializer_list<std::string_view> keywords);
  /// Without a "type", a schema that describes properties is taken to want an object, and one of items a list.
  unsigned written_types(const SchemaCase& chosen);
  /// What "enum" and "const" leave, of the right types. Nothing if it has neither.
  std::optional<std::vector<Node>> constants(const SchemaCase& chosen);
  std::set<std::string_view> required(const SchemaCase& chosen);
  /// The properties that it declares or requires, in the schema's order.
  std::vector<std::string> names(const SchemaCase& chosen);
  /// Whether other properties are written. Where it declares some, they are only if it says so.
  bool is_open(const SchemaCase& chosen);
  Conjunction property(const SchemaCase& chosen, std::string_view name);

 private:
  void apply(Node schema, std::vector<SchemaCase>& cases);
  void apply_union(Node schema, std::string_view keyword, std::vector<SchemaCase>& cases);
  unsigned declared_types(Node schema);
  bool excludes(const SchemaCase& written, const Conjunction& other, int depth);
  bool excludes(const SchemaCase& written, const SchemaCase& other, int depth);

  SchemaDocument& document_;
  Effort& effort_;
  std::vector<Node> path_;  ///< the schemas that are being applied
};

}  // namespace strop

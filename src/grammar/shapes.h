#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/ordered_json.h"
#include "grammar/language.h"

// What a JSON Schema allows, once its references and combinations are worked out.
namespace strop {

/// An index into Shapes.
using ShapeId = int;
using SharedLanguage = std::shared_ptr<const Language>;

struct TextShape {
  SharedLanguage language;
  std::optional<std::uint64_t> longest;  ///< in characters
};

struct NumberShape {
  SharedLanguage spellings;
  bool is_integer = false;
};

struct ArrayShape {
  /// The most constants that a list can be kept from repeating.
  static constexpr std::size_t kMostUnique = 64;

  std::vector<ShapeId> first_items;
  ShapeId other_items = 0;
  std::uint64_t fewest = 0;
  std::optional<std::uint64_t> most;
  /// If the items must differ, all that they can be. `fewest` is then 0 or 1, and `most` does not matter.
  std::optional<std::vector<OrderedJson>> unique_items;
};

struct ObjectShape {
  struct Member {
    std::string name;
    ShapeId value = 0;
    bool is_required = false;
  };
  /// Members whose names the writer chooses. None of those is a named member's.
  struct Extra {
    SharedLanguage names;
    ShapeId value = 0;
  };

  std::vector<Member> members;
  std::vector<Extra> extras;
  std::uint64_t fewest = 0;
  std::optional<std::uint64_t> most;
};

/// A value may be any one of these.
struct Shape {
  std::vector<OrderedJson> constants;  ///< distinct
  std::vector<TextShape> texts;
  std::vector<NumberShape> numbers;
  std::vector<ArrayShape> arrays;
  std::vector<ObjectShape> objects;
};

/// The first is the schema's own.
using Shapes = std::vector<Shape>;

struct SchemaOptions {
  std::string what = "the schema";  ///< for errors
  bool is_strict = true;            ///< false ignores a keyword that cannot be enforced
  std::string advice = "Leave it out, and check the output yourself";
};

inline constexpr std::size_t kMostSchemaBytes = std::size_t{1} << 20;

/// Throws Error for a schema that is malformed or too large, and names a keyword that cannot be enforced.
Shapes read_schema(std::string_view text, const SchemaOptions& options, Effort& effort);

}  // namespace strop

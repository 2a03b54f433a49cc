#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// A JSON value whose keys keep their order and whose numbers keep their spelling, as a schema's must.
struct OrderedJson {
  enum class Kind { kNull, kBoolean, kNumber, kString, kArray, kObject };

  /// Throws Error for what is not JSON, or nests deeper than Json::kMaxDepth. `what` names the text in errors.
  static OrderedJson parse(std::string_view source, std::string_view what);

  bool is(Kind other) const { return kind == other; }
  bool is_true() const { return is(Kind::kBoolean) && text == "true"; }
  bool is_false() const { return is(Kind::kBoolean) && text == "false"; }
  double number() const;
  /// Null if this is no object, or has no such key.
  const OrderedJson* find(std::string_view key) const;
  /// Compact JSON text.
  std::string dump() const;

  Kind kind = Kind::kNull;
  std::string text = "null";       ///< a string's content, or the spelling of another scalar
  std::vector<std::string> keys;   ///< an object's, which are distinct
  std::vector<OrderedJson> items;  ///< an array's elements, or the value of each key
};

/// Appends `text` as it stands between the quotes of a JSON string.
void append_json_escaped(std::string& json, std::string_view text);
std::string json_quoted(std::string_view text);

}  // namespace strop

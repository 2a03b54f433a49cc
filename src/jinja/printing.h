#pragma once

#include "jinja/value.h"

namespace strop::jinja {

/// Python's str().
std::string to_text(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};
/// Python's json.dumps().
std::string to_json(const Value& value, const JsonStyle& style);

/// Unlike Json, this keeps the order of keys, which a template prints.
Value from_json(std::string_view text);

}  // namespace strop::jinja

#pragma once

#include "jinja/value.h"

namespace strop::jinja {

/// Python's str().
MixedText to_text(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  std::optional<MixedText> indent;
  MixedText item_separator = MixedText::own(", ");
  MixedText key_separator = MixedText::own(": ");
  bool sort_keys = false;
};
/// Python's json.dumps().
MixedText to_json(const Value& value, const JsonStyle& style);

/// Unlike Json, this keeps the order of keys, which a template prints. Every string in the result is given text.
Value from_json(std::string_view text);

}  // namespace strop::jinja

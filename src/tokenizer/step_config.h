#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// What the normalizer, pre_tokenizer, post_processor and decoder sections of tokenizer.json have in common.
namespace strop {

/// The steps of a section in order: none for null, and those under `list_key` for a Sequence, however nested.
std::vector<Json> read_steps(const Json& section, std::string_view list_key);
/// Refuses the choice that `name` holds.
[[noreturn]] void refuse_choice(const Json& name, std::string_view supported);
/// A string of exactly one character.
std::string read_character(const Json& value);
/// A string that a step inserts into the text. Its length is bounded.
std::string read_insertion(const Json& value);

enum class PrependScheme { kAlways, kFirst, kNever };
PrependScheme read_prepend_scheme(const Json& metaspace);

}  // namespace strop

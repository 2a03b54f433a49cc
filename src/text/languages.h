#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Languages go by many names: de, deu, deu_Latn, de-AT, German.
namespace strop {

/// The non-empty parts between any of the separating characters.
std::vector<std::string_view> split_at(std::string_view text, std::string_view separators);

/// The index of the model's own code that `wanted` means.
std::optional<std::size_t> match_language(std::string_view wanted, std::span<const std::string> codes);

struct LanguageName {
  std::string code;  ///< ISO 639-1 if there is one, as HTTP clients expect: "de", "zh", "zh-Hant"
  std::string name;  ///< in English
};
/// Nothing for a language that has no two-letter code and is not one of a few others.
std::optional<LanguageName> name_language(std::string_view code);

}  // namespace strop

#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "text/piece.h"

namespace strop {

class Json;

using MatchSink = std::function<void(std::size_t begin, std::size_t end)>;
/// Reports the matches in UTF-8 text from left to right. They do not overlap, and may be empty.
using Pattern = std::function<void(std::string_view text, const MatchSink& found)>;

Pattern literal_pattern(std::string literal);
/// Matches single characters.
Pattern class_pattern(bool (*is_member)(char32_t));
/// Errors, whether in compiling or in matching, name `origin`.
Pattern regex_pattern(std::string_view expression, const Json& origin);
/// From {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Json& config);

/// Appends `piece` to the empty `result` with every match replaced, and returns the result's head.
std::size_t replace_matches(Piece piece, const Pattern& pattern, std::string_view content, std::string& result);

}  // namespace strop

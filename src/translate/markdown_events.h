#pragma once

#include <md4c.h>

#include <string_view>
#include <vector>

namespace strop::documents {

struct MarkdownEvent {
  enum class Kind : unsigned char { kEnterBlock, kLeaveBlock, kEnterSpan, kLeaveSpan, kText };
  Kind kind = Kind::kText;
  int type = 0;  ///< an MD_BLOCKTYPE, an MD_SPANTYPE or an MD_TEXTTYPE
  /// Part of the source, or else white space of the parser's own. Where a link opens, its target if that has no
  /// escapes.
  std::string_view text;
};

/// Passes over the front matter.
std::vector<MarkdownEvent> parse_markdown(std::string_view source);
bool lies_within(std::string_view part, std::string_view whole);

}  // namespace strop::documents

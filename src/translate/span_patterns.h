#pragma once

#include <string_view>
#include <vector>

#include "translate/protected_text.h"

namespace strop {

/// Appends the placeholders, tags, escapes, entities, addresses and smileys of `text`. They may overlap. Of two that
/// cover the same bytes, the first has the better role.
void find_usual_spans(std::string_view text, std::vector<KeptSpan>& spans);

// These take one escape or entity.
bool spells_letter(std::string_view escape);
bool spells_apostrophe(std::string_view escape);

}  // namespace strop

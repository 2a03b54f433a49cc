#pragma once

#include <string_view>

#include "grammar/language.h"

namespace strop {

/// The texts that a regular expression matches from their start to their end. An Error's message begins with "it".
Language matching_whole(std::string_view expression, Effort& effort);
/// The texts in which it matches anywhere, as a schema's "pattern" does.
Language matching_anywhere(std::string_view expression, Effort& effort);

}  // namespace strop

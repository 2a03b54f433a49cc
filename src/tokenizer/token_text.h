#pragma once

#include <string>

#include "strop/tokenizer.h"

namespace strop {

/// What a token adds in the middle of a text. It may be part of a character.
std::string token_bytes(const Tokenizer& tokenizer, TokenId id);

}  // namespace strop

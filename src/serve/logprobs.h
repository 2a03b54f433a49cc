#pragma once

#include "serve/choices.h"

namespace strop::serve {

Report chat_logprobs(const Tokenizer& tokenizer, const Piece& piece);
/// `offset` counts the characters of the choice's tokens so far.
Report completion_logprobs(const Tokenizer& tokenizer, const Piece& piece, std::size_t& offset);

}  // namespace strop::serve

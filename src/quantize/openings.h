#pragma once

#include <vector>

#include "strop/tokenizer.h"

namespace strop::shrink {

/// Beginnings for a model to continue: a quarter each of prose, code, chats, and other languages and notations, in
/// that order. Chats are in the model's template if it has one. The others start with `bos`.
std::vector<std::vector<TokenId>> varied_openings(const Tokenizer& tokenizer, const std::vector<TokenId>& bos,
                                                  int count);

}  // namespace strop::shrink

#pragma once

#include "generate/constraints.h"

namespace strop {

/// Allows the tokens that keep the text within a grammar, and a stop token only where the text is whole. It refers to
/// `tokens` and `stops`. Its clones share what they have worked out, so they are for one thread at a time.
std::unique_ptr<Constraint> grammar_constraint(std::shared_ptr<const Grammar> grammar, const TokenTable& tokens,
                                               std::span<const TokenId> stops);

}  // namespace strop

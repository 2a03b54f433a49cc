#pragma once

#include <span>
#include <vector>

#include "measure/timing.h"
#include "runtime/session.h"

namespace strop {

/// The same ids every time. Throws Error if the context is shorter.
std::vector<TokenId> random_sequence(const Dimensions& dimensions, std::int64_t length);

// These refer to their arguments.
/// Reads `prompt` into an empty cache.
Contender prefilling(Session& session, std::span<const TokenId> prompt);
/// Steps through `sequence` with its first `depth` tokens in the cache.
Contender decoding(Session& session, std::span<const TokenId> sequence, std::size_t depth);

}  // namespace strop

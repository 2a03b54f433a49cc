#pragma once

#include <span>
#include <vector>

#include "generate/decoder.h"
#include "measure/timing.h"

namespace strop {

/// The same ids every time. Throws Error if the context is shorter.
std::vector<TokenId> random_sequence(const Dimensions& dimensions, std::int64_t length);

// These refer to their arguments.
/// Reads `prompt` into an empty cache.
Contender prefilling(Decoder& decoder, std::span<const TokenId> prompt);
/// Steps through `sequence` with its first `depth` tokens in the cache.
Contender decoding(Decoder& decoder, std::span<const TokenId> sequence, std::size_t depth);

}  // namespace strop

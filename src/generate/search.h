#pragma once

#include <span>
#include <vector>

#include "generate/beams.h"
#include "generate/drafter.h"
#include "generate/encoder_decoder.h"

namespace strop {

/// One result for each request, which does not depend on the others. Requests are decoded side by side, longest
/// first, and each that ends makes room for the next. With `drafting`, a greedy request that runs alone verifies
/// drafts.
std::vector<SearchResult> search(EncoderDecoder& model, const SearchSettings& settings,
                                 std::vector<SearchRequest> requests, const Poll& poll, Drafting* drafting = nullptr);

}  // namespace strop

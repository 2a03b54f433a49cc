#pragma once

#include <span>
#include <vector>

#include "generate/beams.h"

namespace strop {

/// One result for each request, which does not depend on the others. Requests are decoded side by side, longest first,
/// and beside those of other threads. Throws Error for a decoder-only model.
std::vector<SearchResult> search(const Model& model, const SearchSettings& settings,
                                 std::span<const SearchRequest> requests, const Poll& poll);

}  // namespace strop

#pragma once

#include <functional>
#include <span>

#include "runtime/forward.h"

namespace strop {

/// Takes the logits after one position of one variant.
using VariantVisitor = std::function<void(std::size_t variant, int position, std::span<const float> logits)>;

/// Reads a checked input once as it is, and then with each variant's edits, from the first op and position that those
/// change. Visits each position from `first_wanted` on.
void run_variants(Session& session, const ModelInput& input, std::span<const BoundEdits> variants, int first_wanted,
                  const VariantVisitor& visit, const Poll& poll);

}  // namespace strop

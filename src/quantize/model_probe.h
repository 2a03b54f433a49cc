#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/open_model.h"

// What `strop sweep` and `strop bench layers` need to set a quantised model beside its original.
namespace strop {

/// Opens the model with exact weights and cache. Refuses one that is quantised already, and an
/// encoder-decoder.
OpenedModel open_original(const std::string& path_or_name, const LoadOptions& options);
/// Refuses a model whose matrices do not have the names and shapes of the original's.
void require_same_shape(const ModelGraph& original, const ModelGraph& model, const Checkpoint& checkpoint);

/// The value of a tap in one block, as in "hook_resid_post".
ValueId block_value(const ModelGraph& model, int layer, std::string_view hook);

/// The mean over rows of |actual - expected| / |expected - base|, with zeros for an empty `base`. Rows count equally
/// because the first token's is often a thousand times larger than the rest.
double mean_row_error(std::span<const float> actual, std::span<const float> expected, std::size_t width,
                      std::span<const float> base = {});

}  // namespace strop

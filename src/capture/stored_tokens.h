#pragma once

#include "capture/row_pipeline.h"
#include "strop/store.h"

namespace strop {

/// Throws Error unless the store's rows have the tokens, documents and positions that `windows` begin with.
void require_stored_tokens(const store::Reader& store, const WindowSource& windows, const RowFilter& filter,
                           const Poll& poll);

}  // namespace strop

#pragma once

#include "base/report.h"
#include "strop/store.h"

namespace strop {

/// What the manifest says.
Report describe_store(const store::Reader& reader);

}  // namespace strop

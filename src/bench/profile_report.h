#pragma once

#include "base/report.h"
#include "program/backend.h"

namespace strop {

/// A table of ops, slowest first.
Report describe_profile(Profile profile);

}  // namespace strop

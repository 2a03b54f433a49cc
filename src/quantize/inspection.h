#pragma once

#include "base/report.h"
#include "strop/model.h"

namespace strop {

/// Checks a checkpoint and its tokenizer without loading the weights, and reports what loading would give.
Report inspect_model(const std::string& path_or_name, const LoadOptions& options);

}  // namespace strop

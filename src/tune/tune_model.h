#pragma once

#include <string>
#include <vector>

#include "cpu/schedule_table.h"
#include "strop/model.h"

namespace strop::tune {

/// The distinct matmuls of a 256-token prefill and of a decoding step. Reads no weights.
std::vector<cpu::Matmul> matmuls_of_model(const std::string& path_or_name, const LoadOptions& options);

}  // namespace strop::tune

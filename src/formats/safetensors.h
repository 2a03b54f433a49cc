#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace strop {

/// Checks the content of a safetensors file against every rule of the format. The tensors point into `bytes` and
/// come in the order of their data. `file` names the content in errors.
std::vector<Tensor> parse_safetensors(std::span<const std::byte> bytes, const std::string& file);

}  // namespace strop

#pragma once

#include <string>

#include "formats/safetensors.h"

namespace strop {

/// What precedes the data in a NumPy file of a tensor with one or two axes, padded to `size` bytes: 128 or a larger
/// multiple of 64.
std::string npy_header(const TensorSpec& tensor, std::size_t size);

}  // namespace strop

#pragma once

#include <string>
#include <string_view>

#include "formats/safetensors.h"

namespace strop {

/// What precedes the data in a NumPy file of a tensor with one or two axes, padded to `size` bytes: 128 or a larger
/// multiple of 64.
std::string npy_header(const TensorSpec& tensor, std::size_t size);

bool is_npy(std::string_view content);
/// The array of a NumPy file, whose bytes are all that follow the header. `file` names the content in errors.
Tensor parse_npy(std::span<const std::byte> bytes, const std::string& file);

}  // namespace strop

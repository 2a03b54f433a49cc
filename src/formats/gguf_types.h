#pragma once

#include <cstdint>
#include <string>

#include "formats/gguf_file.h"
#include "formats/tensor.h"

namespace strop {

/// Refuses, by its name, a type that Strop does not read.
std::uint64_t gguf_tensor_bytes(const GgufEntry& entry, const std::string& file);

/// Sets the dtype of a tensor that has its shape and its bytes, and for a block type its decoder.
void set_gguf_type(std::uint32_t type, Tensor& tensor);

}  // namespace strop

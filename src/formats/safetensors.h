#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/tensor.h"

namespace strop {

/// Checks the content of a safetensors file against every rule of the format. The tensors point into `bytes` and
/// come in the order of their data. `file` names the content in errors.
std::vector<Tensor> parse_safetensors(std::span<const std::byte> bytes, const std::string& file);

/// A tensor that is about to be written.
struct TensorSpec {
  std::string name;
  std::string dtype;  ///< as safetensors spells it
  std::vector<std::int64_t> shape;

  std::uint64_t bytes() const;
};

/// Everything of a safetensors file that precedes the data, padded to a multiple of `alignment`. The data of `tensors`
/// must follow in the same order, without gaps.
std::string safetensors_header(std::span<const TensorSpec> tensors,
                               const std::map<std::string, std::string>& metadata = {}, std::size_t alignment = 8);

}  // namespace strop

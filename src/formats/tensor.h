#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/row_decoder.h"

namespace strop {

/// A row-major tensor inside a MappedFile. Its bytes may be unaligned.
struct Tensor {
  std::string name;
  std::string file;   ///< for errors
  std::string dtype;  ///< as safetensors spells it: "F32", "BF16", "I64", ...
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
  std::size_t offset = 0;  ///< of `bytes` in the file
  FileStamp stamp;         ///< of the file, for whoever opens it again
  /// A quantised folder holds its values packed, under other names, so `bytes` is empty.
  bool placeholder = false;
  bool is_from_adapter = false;  ///< it replaces the base model's tensor, packed or not
  /// If set, the values come from here and not from `bytes`, and `dtype` names their encoding.
  std::shared_ptr<const RowDecoder> decoder = {};
  /// The decoder's rows run along the last axis but one.
  bool is_transposed = false;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace strop

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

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
};

}  // namespace strop

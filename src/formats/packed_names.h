#pragma once

#include <string>
#include <string_view>

// What marks a folder that `strop quantize` wrote. docs/reference/formats.md describes the format.
namespace strop {

inline constexpr const char* kQuantizationKey = "quantization_config";
inline constexpr const char* kQuantizationMethod = "strop";
inline constexpr int kQuantizedFolderVersion = 3;

inline std::string packed_tensor_name(std::string_view matrix, std::string_view format) {
  return std::string("packed.").append(matrix).append(".").append(format);
}

}  // namespace strop

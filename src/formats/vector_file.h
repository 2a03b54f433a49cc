#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace strop {

struct NamedFloats {
  std::string name;  ///< empty in a NumPy file
  std::vector<std::size_t> shape;
  std::vector<float> values;
};

/// The tensors of a small NumPy, safetensors or GGUF file, which is known by its content. Throws Error unless all hold
/// plain floats.
std::vector<NamedFloats> read_vector_file(const std::filesystem::path& path);

}  // namespace strop

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

namespace strop {

struct CachedModel {
  std::string name;  ///< which opens it
  std::string architecture;
  std::size_t bytes = 0;  ///< of its weights' files
  std::filesystem::path path;
};

/// The models of the Hugging Face cache whose weights are all there and whose architecture Strop runs, by name.
/// It reads no weight and asks the hub nothing.
std::vector<CachedModel> cached_models();

}  // namespace strop

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace strop {

inline constexpr const char* kSingleWeightFile = "model.safetensors";
inline constexpr const char* kWeightIndexFile = "model.safetensors.index.json";

/// For each file, relative to the folder, the tensors to take from it. No names means all of them.
using WeightFiles = std::map<std::string, std::vector<std::string>>;

/// The files that should hold a folder's weights: the shards of its index, else model.safetensors. They may be absent.
WeightFiles weight_files(const std::filesystem::path& folder);

/// True for a link to nothing too, so that opening it reports the fault.
bool has_entry(const std::filesystem::path& path);

}  // namespace strop

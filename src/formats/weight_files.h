#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"

namespace strop {

inline constexpr const char* kSingleWeightFile = "model.safetensors";
inline constexpr const char* kWeightIndexFile = "model.safetensors.index.json";
/// In config.json: the name of a file that takes the place of those two.
inline constexpr const char* kWeightFileKey = "transformers_weights";

/// For each file, relative to the folder, the tensors to take from it. No names means all of them.
using WeightFiles = std::map<std::string, std::vector<std::string>>;

/// The file from which transformers would start to load a folder: the one that the config names,
/// else model.safetensors, else the index. If there is neither, it is model.safetensors.
std::string first_weight_file(const std::filesystem::path& folder, const Json& config);
/// That file, or the shards that it lists. They may be absent.
WeightFiles weight_files(const std::filesystem::path& folder, const Json& config);

/// Only the name is judged: in the hub cache every file is a link to somewhere outside the folder.
bool stays_inside_folder(const std::string& name);

/// In order.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// True for a link to nothing too, so that opening it reports the fault.
bool has_entry(const std::filesystem::path& path);

}  // namespace strop

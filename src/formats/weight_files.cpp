#include "formats/weight_files.h"

#include <algorithm>

#include "base/error.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

const std::string& file_named_by(const Json& value) {
  if (!stays_inside_folder(value.string())) {
    value.reject(fmt::format("must name a file inside the model's folder, found {}", value.dump()));
  }
  return value.string();
}

WeightFiles read_index(const fs::path& index) {
  WeightFiles shards;
  const Json weight_map = Json::read(index)["weight_map"];
  weight_map.for_each_member(
      [&](const std::string& tensor, const Json& shard) { shards[file_named_by(shard)].push_back(tensor); });
  if (shards.empty()) weight_map.reject("is empty. Download the file again");
  return shards;
}

}  // namespace

bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) fail("{}: cannot read this folder: {}", folder.string(), error.message());
  std::sort(names.begin(), names.end());
  return names;
}

bool stays_inside_folder(const std::string& name) {
  const fs::path path = name;
  return path.has_filename() && path.is_relative() && name.find('\0') == std::string::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

std::string first_weight_file(const fs::path& folder, const Json& config) {
  if (const Json named = config[kWeightFileKey]; !named.is_null()) return file_named_by(named);
  const bool sharded = !has_entry(folder / kSingleWeightFile) && has_entry(folder / kWeightIndexFile);
  return sharded ? kWeightIndexFile : kSingleWeightFile;
}

WeightFiles weight_files(const fs::path& folder, const Json& config) {
  const std::string first = first_weight_file(folder, config);
  if (first.ends_with(".index.json") && has_entry(folder / first)) return read_index(folder / first);
  return {{first, {}}};
}

}  // namespace strop

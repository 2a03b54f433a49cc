#include "formats/weight_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

// Only the name is judged: in the hub cache every file is a link to somewhere outside the folder.
bool stays_inside(const std::string& name) {
  const fs::path path = name;
  return path.has_filename() && path.is_relative() && name.find('\0') == std::string::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

WeightFiles read_index(const fs::path& index) {
  WeightFiles shards;
  const Json weight_map = Json::read(index)["weight_map"];
  weight_map.for_each_member([&](const std::string& tensor, const Json& shard) {
    if (!stays_inside(shard.string())) {
      shard.reject(fmt::format("must name a file inside the model's folder, found {}", shard.dump()));
    }
    shards[shard.string()].push_back(tensor);
  });
  if (shards.empty()) weight_map.reject("is empty. Download the file again");
  return shards;
}

}  // namespace

bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

WeightFiles weight_files(const fs::path& folder) {
  if (has_entry(folder / kWeightIndexFile)) {
    WeightFiles shards = read_index(folder / kWeightIndexFile);
    // Saving a single file over a sharded checkpoint removes the shards and leaves their index.
    const bool stale =
        has_entry(folder / kSingleWeightFile) &&
        std::none_of(shards.begin(), shards.end(), [&](const auto& shard) { return has_entry(folder / shard.first); });
    if (!stale) return shards;
  }
  return {{kSingleWeightFile, {}}};
}

}  // namespace strop

#include "runtime/cached_models.h"

#include <algorithm>

#include "base/error.h"
#include "formats/gguf_names.h"
#include "formats/hub_cache.h"
#include "formats/weight_files.h"
#include "models/architectures.h"

namespace strop {
namespace {

// Other programs share the cache, so a folder that cannot be read is just not a model.
void add_if_whole(const std::string& name, const CachedRepository& repository, std::vector<CachedModel>& models) {
  if (!repository.has("config.json")) return;
  try {
    const Json config = Json::read(repository.snapshot() / "config.json");
    CachedModel model{.name = name, .architecture = config["model_type"].string(), .path = repository.snapshot()};
    if (std::ranges::count(kArchitectures, model.architecture, &Architecture::model_type) == 0) return;
    for (const auto& [file, tensors] : weight_files(model.path, config))
      model.bytes += std::filesystem::file_size(model.path / file);
    models.push_back(std::move(model));
  } catch (const std::runtime_error&) {
  }
}

void add_gguf_models(const std::string& name, const CachedRepository& repository, std::vector<CachedModel>& models) {
  for (const std::string& file : repository.known_files()) {
    if (!file.ends_with(".gguf") || gguf_parts(file).front() != file || !repository.has(file)) continue;
    try {
      const Checkpoint checkpoint(repository.snapshot() / file);
      CachedModel model{.name = name + ":" + file,
                        .architecture = checkpoint.config()["model_type"].string(),
                        .path = checkpoint.folder()};
      for (const std::string& part : gguf_parts(file))
        model.bytes += std::filesystem::file_size(repository.snapshot() / part);
      models.push_back(std::move(model));
    } catch (const std::runtime_error&) {
    }
  }
}

}  // namespace

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const std::string& name : cached_repositories()) {
    const CachedRepository repository = CachedRepository::at_revision(name, "");
    add_if_whole(name, repository, models);
    add_gguf_models(name, repository, models);
  }
  std::ranges::sort(models, {}, &CachedModel::name);
  return models;
}

}  // namespace strop

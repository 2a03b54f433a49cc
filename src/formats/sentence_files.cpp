#include "formats/sentence_files.h"

#include "formats/weight_files.h"

namespace strop {

std::string module_path(const Json& module) {
  std::string path = module["path"].string_or("");
  if (!path.empty() && !stays_inside_folder(path)) module["path"].reject("is not a folder inside the model's folder");
  return path;
}

std::vector<std::string> sentence_files(const std::filesystem::path& folder) {
  if (!has_entry(folder / kModulesFile)) return {};
  std::vector<std::string> files = {kModulesFile, kSentenceConfigFile};
  files.insert(files.end(), kTransformerModuleFiles.begin(), kTransformerModuleFiles.end());
  for (const Json& module : Json::read(folder / kModulesFile).elements()) {
    const std::filesystem::path path = module_path(module);
    if (!path.empty()) files.insert(files.end(), {path / "config.json", path / kSingleWeightFile});
  }
  return files;
}

}  // namespace strop

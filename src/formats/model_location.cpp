#include "formats/model_location.h"

#include "base/error.h"
#include "base/json.h"
#include "formats/adapter.h"
#include "formats/hub.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

bool holds_adapter(const fs::path& folder) { return has_entry(folder / kAdapterConfigFile); }

// Trainers often save the base model's config beside an adapter, without its weights.
bool holds_only_adapter(const fs::path& folder, ModelFiles needed) {
  if (!holds_adapter(folder)) return false;
  if (needed == ModelFiles::kTokenizer && has_entry(folder / "tokenizer.json")) return false;
  return !has_entry(folder / "config.json") ||
         !has_entry(folder / first_weight_file(folder, Json::read(folder / "config.json")));
}

fs::path base_of_adapter(const fs::path& adapter, ModelFiles needed, const Poll& poll) {
  constexpr const char* kRemedy = "Give the base as the model, and this as its adapter";
  const Json config = Json::read(adapter / kAdapterConfigFile);
  const Json name = config["base_model_name_or_path"];
  if (name.string_or("").empty()) name.reject(fmt::format("names no base model. {}", kRemedy));
  fs::path base;
  try {
    base = resolve_model(name.string(), needed, poll, config["revision"].string_or(""));
  } catch (const Error& error) {
    fail("{}: the base of this adapter cannot be opened: {}. {}", adapter.string(), error.what(), kRemedy);
  }
  if (holds_adapter(base)) name.reject(fmt::format("names a folder with an adapter of its own. {}", kRemedy));
  return base;
}

ModelLocation locate(const std::string& path_or_name, const ModelChoice& choice, ModelFiles needed, const Poll& poll) {
  ModelLocation location{.model = resolve_model(path_or_name, needed, poll, choice.revision)};
  if (holds_adapter(location.model)) location.adapter = location.model;
  if (holds_only_adapter(location.model, needed)) location.model = base_of_adapter(location.adapter, needed, poll);
  if (choice.adapter == "none") location.adapter.clear();
  if (choice.adapter.empty() || choice.adapter == "none") return location;

  const fs::path adapter =
      resolve_model(choice.adapter, needed == ModelFiles::kAll ? ModelFiles::kAdapter : needed, poll);
  if (needed == ModelFiles::kAll && !holds_adapter(adapter)) {
    fail("{}: it has no {}. Give the folder or the hub name of a PEFT adapter", choice.adapter, kAdapterConfigFile);
  }
  std::error_code ignored;
  if (!location.adapter.empty() && !fs::equivalent(location.adapter, adapter, ignored)) {
    fail("{}: it has an adapter of its own, and only one can be applied. Give the base model by itself", path_or_name);
  }
  location.adapter = adapter;
  return location;
}

}  // namespace

const fs::path& ModelLocation::tokenizer() const {
  return !adapter.empty() && has_entry(adapter / "tokenizer.json") ? adapter : model;
}

ModelLocation locate_model(const std::string& path_or_name, const ModelChoice& choice, const Poll& poll) {
  return locate(path_or_name, choice, ModelFiles::kAll, poll);
}

fs::path locate_tokenizer(const std::string& path_or_name, const ModelChoice& choice, const Poll& poll) {
  return locate(path_or_name, choice, ModelFiles::kTokenizer, poll).tokenizer();
}

}  // namespace strop

#include "formats/model_location.h"

#include "base/error.h"
#include "base/json.h"
#include "formats/adapter.h"
#include "formats/gguf_companions.h"
#include "formats/hub.h"
#include "formats/weight_files.h"
#include "text/text_file.h"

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

// Empty if there is none.
std::string chat_template_of(const fs::path& model) {
  if (const fs::path file = model / "chat_template.jinja"; has_entry(file)) return read_stored_text(file);
  const Json entry = read_tokenizer_config(model)["chat_template"];
  return entry.is_array() ? entry.dump() : entry.string_or("");
}

// The base's tokenizer comes with the base's template, which is not the one that the adapter was trained with.
ModelLocation with_usable_template(ModelLocation location) {
  if (location.adapter.empty() || location.tokenizer() == location.adapter) return location;
  const std::string own = chat_template_of(location.adapter);
  if (own.empty() || own == chat_template_of(location.model)) return location;
  fail(
      "{}: it has a chat template of its own, but no tokenizer.json to go with it. Copy that file from the base, or "
      "write it with transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
      location.adapter.string());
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
  return with_usable_template(locate(path_or_name, choice, ModelFiles::kAll, poll));
}

fs::path locate_tokenizer(const std::string& path_or_name, const ModelChoice& choice, const Poll& poll) {
  return with_usable_template(locate(path_or_name, choice, ModelFiles::kTokenizer, poll)).tokenizer();
}

}  // namespace strop

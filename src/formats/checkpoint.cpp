#include "formats/checkpoint.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "base/error.h"
#include "formats/checksums.h"
#include "formats/derived_tensors.h"
#include "formats/encodings.h"
#include "formats/gguf_file.h"
#include "formats/gguf_model.h"
#include "formats/other_formats.h"
#include "formats/packed_names.h"
#include "formats/safetensors.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

void expect_folder(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return;
  if (error) fail("{}: cannot open this folder: {}", path.string(), error.message());
  const MappedFile file(path);
  refuse_other_format(file.text(), path.string());
  if (path.extension() == ".gguf")
    GgufHeader(file.bytes(), path.string());  // NOLINT(bugprone-unused-raii): it explains
  fail("{}: this is a file, and not a GGUF one. Give the folder that holds config.json and {}", path.string(),
       kSingleWeightFile);
}

Json read_object(const fs::path& path) {
  Json json = Json::read(path);
  if (!json.is_object()) json.reject("must be an object. Download the file again");
  return json;
}

Json read_config(const fs::path& folder) {
  if (has_entry(folder / "config.json")) return read_object(folder / "config.json");
  const std::vector<std::string> names = names_in(folder);
  if (!has_entry(folder / kSingleWeightFile) && !has_entry(folder / kWeightIndexFile)) {
    refuse_other_weights(names, folder.string());
  }
  fail("{}: it has no config.json. {}", folder.string(),
       has_entry(folder / "snapshots") ? "Give the model's hub name, or a folder under snapshots/"
                                       : "Give a folder as transformers' save_pretrained() writes it");
}

[[noreturn]] void explain_missing_weights(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  for (const std::string& name : names) {
    if (name.ends_with(".safetensors")) {
      fail("{}: it has {} but neither {} nor {}. Download the index, or rename the file if it holds the whole model",
           folder.string(), name, kSingleWeightFile, kWeightIndexFile);
    }
  }
  refuse_other_weights(names, folder.string());
  fail("{}: it has no weights: neither {} nor {}. Download them into it", folder.string(), kSingleWeightFile,
       kWeightIndexFile);
}

// 0 unless `strop quantize` wrote the folder.
int quantized_version(const Json& quantization) {
  if (!quantization.is_object() || quantization["quant_method"].string_or("") != kQuantizationMethod) return 0;
  const Json version = quantization["version"];
  if (version.integer() < 1 || version.integer() > kQuantizedFolderVersion) {
    version.reject(
        fmt::format("is {}, but this Strop reads versions 1 to {}. Update Strop, or quantise the model again",
                    version.dump(), kQuantizedFolderVersion));
  }
  return static_cast<int>(version.integer());
}

// A tensor that was packed leaves an empty one behind, with a zero before its shape.
Tensor with_original_shape(Tensor tensor) {
  tensor.placeholder = tensor.shape.size() > 1 && tensor.shape.front() == 0;
  if (tensor.placeholder) tensor.shape.erase(tensor.shape.begin());
  return tensor;
}

}  // namespace

Checkpoint::Checkpoint(ModelLocation location, const Poll& poll) : location_(std::move(location)) {
  if (is_gguf_file(location_.model)) {
    GgufModel model = read_gguf_model(location_.model, *files_);
    config_ = model.config;
    generation_config_ = model.generation_config;
    stored_ = std::move(model.stored);
    tensors_ = std::move(model.tensors);
  } else {
    read_folder(location_.model, poll);
  }
  if (location_.adapter.empty()) return;
  adapter_ = std::make_shared<const Adapter>(location_.adapter, *files_);
  config_ = adapter_->replace_tensors(tensors_, config_);
  if (has_entry(location_.adapter / "generation_config.json"))
    generation_config_ = read_object(location_.adapter / "generation_config.json");
}

Checkpoint Checkpoint::with_float_values() const {
  Checkpoint copy = *this;
  for (auto& [name, tensor] : copy.tensors_) tensor = as_floats(tensor);
  return copy;
}

void Checkpoint::read_folder(const fs::path& folder, const Poll& poll) {
  expect_folder(folder);
  config_ = read_config(folder);
  const int version = quantized_version(config_[kQuantizationKey]);
  is_quantized_ = version > 0;
  // The list is heeded whatever the config says, since the damage may be there.
  std::optional<FolderChecksums> checksums;
  if (version >= 2 || has_entry(folder / kChecksumFile)) checksums.emplace(folder).verify_companions();
  const bool is_encoded = has_known_encoding(config_);
  if (has_entry(folder / "generation_config.json")) generation_config_ = read_object(folder / "generation_config.json");

  for (const auto& [name, wanted] : weight_files(folder, config_)) {
    const fs::path path = folder / name;
    if (!has_entry(path)) {
      if (wanted.empty() && name == kSingleWeightFile) explain_missing_weights(folder);
      if (wanted.empty()) fail("{}: this file is missing, though config.json names it. Download it", path.string());
      fail("{}: this shard is missing, though {} lists it. Download it", path.string(), kWeightIndexFile);
    }
    decltype(tensors_) found;
    const MappedFile& file = files_->add(path);
    for (Tensor& tensor : parse_safetensors(file.bytes(), path.string())) {
      tensor.stamp = file.stamp();
      found.emplace(tensor.name, is_quantized_ ? with_original_shape(tensor) : tensor);
    }
    if (checksums) checksums->verify_weights(name, file, poll);
    if (wanted.empty()) tensors_.merge(found);
    for (const std::string& tensor : wanted) {
      if (!tensors_.insert(found.extract(tensor)).inserted) {
        fail("{}: it lacks tensor {}, which {} places there. Download both files again", path.string(), tensor,
             kWeightIndexFile);
      }
    }
  }
  stored_ = tensors_;
  if (is_encoded) decode_tensors(config_, tensors_);
  restore_mlx_layout(config_, tensors_);
}

std::vector<Json> Checkpoint::token_settings(std::string_view key) const {
  // A multimodal model may leave them to its text model's config.
  const Json own = config_.contains(key) || config_["text_config"].is_null() ? config_ : config_["text_config"];
  if (own.contains(key) || generation_config_.contains(key)) return {own[key], generation_config_[key]};
  static const Json defaults = Json::parse(R"({"gpt2": {"bos_token_id": 50256, "eos_token_id": 50256},
                                               "gemma": {"bos_token_id": 2, "eos_token_id": 1},
                                               "gpt_neox": {"bos_token_id": 0, "eos_token_id": 2},
                                               "llama": {"bos_token_id": 1, "eos_token_id": 2},
                                               "olmo2": {"eos_token_id": 50279},
                                               "phi3": {"bos_token_id": 1, "eos_token_id": 32000},
                                               "smollm3": {"bos_token_id": 128000, "eos_token_id": 128001}})",
                                           "transformers' defaults");
  const std::string type = config_["model_type"].string_or("");
  const bool as_llama =
      type == "mistral" || type == "mixtral" || type.starts_with("granite") || type.starts_with("lfm2");
  return {defaults[type.starts_with("gemma") ? "gemma" : as_llama ? "llama" : type][key]};
}

Json Checkpoint::bos_id() const {
  const std::vector<Json> settings = token_settings("bos_token_id");
  return settings.back().is_null() ? settings.front() : settings.back();
}

std::vector<int> Checkpoint::stop_ids() const {
  std::vector<int> ids;
  std::set<int> seen;
  for (const Json& value : token_settings("eos_token_id")) {
    if (value.is_null()) continue;
    for (const Json& item : value.is_array() ? value.elements() : std::vector{value}) {
      // Some configs spell "none" as -1.
      const int id = item.integer(-1, std::numeric_limits<int>::max());
      if (id >= 0 && seen.insert(id).second) ids.push_back(id);
    }
  }
  return ids;
}

const Tensor* Checkpoint::find(std::string_view name) const {
  const auto entry = tensors_.find(name);
  return entry == tensors_.end() ? nullptr : &entry->second;
}

}  // namespace strop

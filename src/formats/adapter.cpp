#include "formats/adapter.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_writer.h"
#include "formats/safetensors.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

constexpr const char* kMergeRemedy = "Merge the adapter into its base with merge_and_unload(), and save that";

bool is_set(const Json& value) {
  const std::string text = value.dump();
  return text != "null" && text != "false" && text != "[]" && text != "{}";
}

void require_plain_lora(const Json& config) {
  if (const Json type = config["peft_type"]; type.string_or("LORA") != "LORA")
    type.reject(fmt::format("is {}, and Strop applies only LORA. {}", type.dump(), kMergeRemedy));
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "layer_replication",
                          "trainable_token_indices", "arrow_config", "kasa_config"}) {
    if (is_set(config[key]))
      config[key].reject(fmt::format("is set, a variant of LoRA that Strop does not apply. {}", kMergeRemedy));
  }
  const Json start = config["init_lora_weights"];
  for (const std::string_view method : {"pissa", "olora", "corda", "astra", "loftq", "lora_ga"}) {
    if (start.is_string() && start.string().starts_with(method))
      start.reject(fmt::format("is {}, which changes the base's weights too. {}", start.dump(), kMergeRemedy));
  }
}

bool is_embedding_name(std::string_view bare) {
  return bare == "embed_tokens.weight" || bare == "wte.weight" || bare == "embed_in.weight";
}

Json with_vocabulary(const Json& config, std::int64_t size) {
  Report changed = as_report(config).add("vocab_size", size);
  if (config["text_config"].is_object())
    changed.add("text_config", as_report(config["text_config"]).add("vocab_size", size));
  return as_json(changed, "config.json with the adapter's vocabulary");
}

}  // namespace

std::string bare_tensor_name(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {"base_model.", "model.", "language_model.", "transformer.",
                                            "gpt_neox.",   "bert.",  "roberta."};
  for (const std::string_view* prefix = kPrefixes; prefix != std::end(kPrefixes);) {
    if (!name.starts_with(*prefix++)) continue;
    name.remove_prefix(prefix[-1].size());
    prefix = kPrefixes;
  }
  // transformers 5 renamed GPT-NeoX's head.
  return name == "embed_out.weight" ? "lm_head.weight" : std::string(name);
}

bool is_of_other_tower(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('.'));
  return std::ranges::any_of(std::initializer_list<std::string_view>{"vision", "visual", "audio", "multi_modal", "mtp"},
                             [&](std::string_view part) { return top.find(part) != std::string_view::npos; });
}

Adapter::Adapter(const std::filesystem::path& folder, MappedFiles& files)
    : file_(folder / kAdapterWeightFile), config_(Json::read(folder / kAdapterConfigFile)) {
  require_plain_lora(config_);
  if (!has_entry(file_)) {
    fail("{}: the adapter has no {}. {}", folder.string(), kAdapterWeightFile,
         has_entry(folder / "adapter_model.bin")
             ? "Strop never unpickles adapter_model.bin. Load it with peft, and write it with save_pretrained()"
             : "Download it");
  }
  const MappedFile& file = files.add(file_);
  for (Tensor& tensor : parse_safetensors(file.bytes(), file_)) {
    tensor.stamp = file.stamp();
    tensor.is_from_adapter = true;
    sort_tensor(tensor);
    stored_.emplace(tensor.name, tensor);
  }
  if (stored_.empty()) fail("{}: it holds no tensors, so the adapter would change nothing. Save it again", file_);
  for (const auto& [name, pair] : pairs_) {
    if (!pair.down || !pair.up)
      fail("{}: {} has only one of LoRA's two matrices. Save the adapter again", file_, pair.module);
  }
}

void Adapter::sort_tensor(const Tensor& tensor) {
  struct Ending {
    std::string_view text;
    std::optional<Tensor> LowRankPair::*place;
  };
  constexpr Ending kEndings[] = {{".lora_A.weight", &LowRankPair::down},
                                 {".lora_B.weight", &LowRankPair::up},
                                 {".lora_B.bias", &LowRankPair::bias},
                                 {".lora_embedding_A", &LowRankPair::down},
                                 {".lora_embedding_B", &LowRankPair::up}};
  constexpr std::string_view kWrapper = "base_model.model.";
  std::string name = tensor.name.substr(tensor.name.starts_with(kWrapper) ? kWrapper.size() : 0);
  for (const auto& [text, place] : kEndings) {
    if (!name.ends_with(text)) continue;
    name.resize(name.size() - text.size());
    LowRankPair& pair = pairs_[bare_tensor_name(name + ".weight")];
    pair.module = name;
    pair.*place = tensor;
    pair.is_embedding = text.starts_with(".lora_embedding");
    return;
  }
  constexpr std::string_view kInner = ".base_layer";
  if (const std::size_t inner = name.find(kInner); inner != std::string::npos) name.erase(inner, kInner.size());
  whole_.emplace(bare_tensor_name(name), tensor);
}

Json Adapter::replace_tensors(TensorMap& tensors, const Json& base_config) const {
  std::map<std::string, std::string> full_names;
  for (const auto& [name, tensor] : tensors) full_names.emplace(bare_tensor_name(name), name);
  const Json saved_modules = config_["modules_to_save"];
  Json config = base_config;
  for (auto [bare, tensor] : whole_) {
    if (is_of_other_tower(bare)) continue;
    const bool is_new_head = bare == "lm_head.weight" && !full_names.contains(bare);
    if (!is_new_head && !full_names.contains(bare)) {
      fail("{}: the model has no place for its tensor {}. Check that the adapter was made for this model", file_,
           tensor.name);
    }
    const std::string name = is_new_head ? bare : full_names.at(bare);
    if (is_embedding_name(bare) && !tensor.shape.empty() && !tensors.at(name).shape.empty()) {
      if (tensor.shape[0] != tensors.at(name).shape[0]) config = with_vocabulary(config, tensor.shape[0]);
      // peft trains a copy of such a module, so a head that was tied to it keeps the base's values.
      const std::string module = bare.substr(0, bare.find('.'));
      const auto names_it = [&](const Json& entry) { return entry.string().ends_with(module); };
      const bool is_copy = !saved_modules.is_null() && std::ranges::any_of(saved_modules.elements(), names_it);
      if (is_copy && !config_["ensure_weight_tying"].boolean_or(false) && !full_names.contains("lm_head.weight"))
        tensors.emplace("lm_head.weight", tensors.at(name)).first->second.name = "lm_head.weight";
    }
    tensor.name = name;
    tensors.insert_or_assign(name, tensor);
  }
  return config;
}

}  // namespace strop

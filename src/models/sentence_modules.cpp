#include "models/sentence_modules.h"

#include <algorithm>

#include "base/error.h"
#include "formats/derived_tensors.h"
#include "formats/safetensors.h"
#include "formats/sentence_files.h"
#include "formats/weight_files.h"
#include "models/config.h"
#include "models/weight_reader.h"
#include "tokenizer/tokenizer_settings.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

struct PoolingName {
  Pooling pooling;
  const char* name;
  const char* older_switch;
};

// In the order in which the older switches join their results.
constexpr PoolingName kPoolingNames[] = {
    {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
    {Pooling::kMax, "max", "pooling_mode_max_tokens"},
    {Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::kMeanBySqrtLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::kWeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::kLast, "lasttoken", "pooling_mode_lasttoken"},
};

// sentence-transformers saves an adapter with the modules that it was trained with, which need not be its base's.
const fs::path& modules_folder(const Checkpoint& checkpoint) {
  const auto& [model, adapter] = checkpoint.location();
  return !adapter.empty() && has_entry(adapter / kModulesFile) ? adapter : model;
}

Json transformer_module_config(const fs::path& folder) {
  for (const char* name : kTransformerModuleFiles) {
    if (has_entry(folder / name)) return Json::read(folder / name);
  }
  return {};
}

// Classes have moved between the modules of their package, so only the package and the class's own name count.
std::string class_within(std::string_view package, const Json& path) {
  return path.string().starts_with(package) ? path.string().substr(path.string().rfind('.') + 1) : "";
}

Activation torch_activation(const Json& path, Activation fallback) {
  if (path.is_null()) return fallback;
  const std::string name = class_within("torch.", path);
  if (name == "Identity") return Activation::kIdentity;
  if (name == "Sigmoid") return Activation::kSigmoid;
  if (name == "Tanh") return Activation::kTanh;
  if (name == "ReLU") return Activation::kRelu;
  if (name == "GELU") return Activation::kGelu;
  if (name == "SiLU") return Activation::kSilu;
  path.reject(fmt::format("is {}; Strop runs torch's Identity, Sigmoid, Tanh, ReLU, GELU and SiLU", path.dump()));
}

// Any other key must ask for nothing.
void allow_only(const Json& config, const std::vector<std::string_view>& keys) {
  if (config.is_null()) return;
  config.for_each_member([&](const std::string& key, const Json& value) {
    if (std::ranges::count(keys, key) != 0 || value.is_null() || value.dump() == "{}" || value.dump() == "false")
      return;
    value.reject(fmt::format("is {:.80}, which Strop does not support", value.dump()));
  });
}

void require_setting(const Json& value, std::string_view only) {
  if (value.string_or(only) != only) value.reject(fmt::format("is {}; Strop supports only {}", value.dump(), only));
}

class SentenceModules {
 public:
  SentenceModules(const Checkpoint& checkpoint, ModelGraph& model)
      : folder_(modules_folder(checkpoint)),
        tokenizer_folder_(checkpoint.location().tokenizer()),
        config_(checkpoint.config()),
        is_classifier_(model.encoder_only && is_sequence_classifier(checkpoint)),
        model_(model),
        embedder_(model.embedder) {}

  void read() {
    const bool has_modules = has_entry(folder_ / kModulesFile);
    const Json settings = has_modules ? read_optional_json(folder_ / kSentenceConfigFile) : Json();
    const std::string kind = settings["model_type"].string_or("SentenceTransformer");
    if (kind != "SentenceTransformer" && kind != "CrossEncoder")
      settings["model_type"].reject(fmt::format("is {}; Strop runs SentenceTransformer and CrossEncoder", kind));
    embedder_.is_reranker = is_classifier_ || kind == "CrossEncoder";
    embedder_.width = is_classifier_ ? count_labels(config_) : model_.dimensions.width;
    read_tokenizer_settings();
    if (has_modules) read_modules();
    read_prompts(settings);
    embedder_.is_reranker ? finish_reranker(settings) : finish_vectors(settings);
  }

 private:
  void limit_tokens(const Json& limit) {
    const int context = model_.dimensions.context_length;
    // Tokenizers without a limit give 1e30.
    if (!limit.is_null()) embedder_.max_tokens = limit.number() >= context ? context : limit.integer(1, context);
  }

  void read_tokenizer_settings() {
    const Json settings = read_optional_json(tokenizer_folder_ / "tokenizer_config.json");
    embedder_.max_tokens = model_.dimensions.context_length;
    limit_tokens(settings["model_max_length"]);
    embedder_.truncates_start = settings["truncation_side"].string_or("right") == "left";
    // A model sees token types only if its tokenizer hands them over, which the generic classes do not by themselves.
    const std::string name = settings["tokenizer_class"].string_or("");
    embedder_.marks_token_types = name != "TokenizersBackend" && name != "PreTrainedTokenizerFast";
    if (const Json inputs = settings["model_input_names"]; !inputs.is_null()) {
      embedder_.marks_token_types =
          std::ranges::any_of(inputs.elements(), [](const Json& input) { return input.string() == "token_type_ids"; });
    }
  }

  void read_modules() {
    const Json list = Json::read(folder_ / kModulesFile);
    const std::vector<Json> modules = list.elements();
    const auto type_of = [](const Json& module) { return class_within("sentence_transformers.", module["type"]); };
    if (modules.empty()) list.reject("lists no module");
    if (type_of(modules[0]) != "Transformer")
      modules[0]["type"].reject(fmt::format("is {}, but must be a Transformer", modules[0]["type"].dump()));
    if (!module_path(modules[0]).empty()) {
      modules[0]["path"].reject("must be empty. Load the model in sentence-transformers, and save it again");
    }
    read_transformer(transformer_module_config(folder_));
    bool is_pooled = is_classifier_;
    for (const Json& module : std::span(modules).subspan(1)) {
      const std::string type = type_of(module);
      const fs::path folder = folder_ / module_path(module);
      if (type == "Dropout") continue;
      if (type == "Pooling" && !is_pooled) {
        read_pooling(Json::read(folder / "config.json"));
        is_pooled = true;
      } else if (type == "Dense" && is_pooled) {
        read_dense(folder);
      } else if (type == "LayerNorm" && is_pooled) {
        embedder_.head.emplace_back(NormParameters{.centered = true,
                                                   .epsilon = 1e-5F,
                                                   .gain = tensor(folder, "norm.weight", {embedder_.width}),
                                                   .bias = tensor(folder, "norm.bias", {embedder_.width})});
      } else if (type == "Normalize" && is_pooled) {
        require_pooled_input(read_optional_json(folder / "config.json"));
        embedder_.head.emplace_back(UnitLength{});
      } else {
        module["type"].reject(
            fmt::format("is {}. After the Transformer, Strop runs one Pooling, and then Dense, LayerNorm and Normalize",
                        module["type"].dump()));
      }
    }
    if (!is_pooled) list.reject("has no Pooling module, so the model gives no vector for a whole text");
  }

  void read_transformer(const Json& config) {
    allow_only(config, {"max_seq_length", "do_lower_case", "transformer_task", "modality_config", "module_output_name",
                        "unpad_inputs", "model_args", "model_kwargs", "tokenizer_args", "processor_kwargs",
                        "config_args", "config_kwargs"});
    require_setting(config["transformer_task"], is_classifier_ ? "sequence-classification" : "feature-extraction");
    require_setting(config["module_output_name"], is_classifier_ ? "scores" : "token_embeddings");
    // A model that takes messages sends every text through its chat template. Images and sound never arrive here.
    allow_only(config["modality_config"], {"text", "image", "audio", "video"});
    require_setting(config["modality_config"]["text"]["method"], "forward");
    require_setting(config["modality_config"]["text"]["method_output_name"],
                    is_classifier_ ? "logits" : "last_hidden_state");
    for (const char* key : {"model_args", "model_kwargs", "config_args", "config_kwargs"})
      allow_only(config[key], {"trust_remote_code", "attn_implementation", "dtype", "torch_dtype"});
    limit_tokens(config["max_seq_length"]);
    for (const char* key : {"tokenizer_args", "processor_kwargs"}) {
      allow_only(config[key], {"trust_remote_code", "padding_side", "model_max_length"});
      limit_tokens(config[key]["model_max_length"]);
    }
    embedder_.lowercases = config["do_lower_case"].boolean_or(false);
  }

  void read_pooling(const Json& config) {
    std::vector<std::string_view> keys = {"embedding_dimension", "word_embedding_dimension", "pooling_mode",
                                          "include_prompt"};
    std::vector<Pooling> poolings;
    const Json modes = config["pooling_mode"];
    for (const PoolingName& known : kPoolingNames) {
      keys.emplace_back(known.older_switch);
      if (modes.is_null() && config[known.older_switch].boolean_or(false)) poolings.push_back(known.pooling);
    }
    allow_only(config, keys);
    for (const Json& mode : modes.is_array() ? modes.elements() : std::vector(modes.is_null() ? 0 : 1, modes)) {
      const auto* known = std::ranges::find(kPoolingNames, mode.string(), &PoolingName::name);
      if (known == std::end(kPoolingNames) || poolings.size() == std::size(kPoolingNames)) {
        mode.reject(fmt::format("is {}; Strop runs cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken",
                                mode.dump()));
      }
      poolings.push_back(known->pooling);
    }
    if (!poolings.empty()) embedder_.poolings = poolings;
    embedder_.pools_prompt = config["include_prompt"].boolean_or(true);
    embedder_.width *= static_cast<int>(embedder_.poolings.size());
  }

  // A reranker's last layer calls its result "scores".
  void require_pooled_input(const Json& config) const {
    require_setting(config["module_input_name"], "sentence_embedding");
    const Json output = config["module_output_name"];
    if (!embedder_.is_reranker || output.string_or("") != "scores") require_setting(output, "sentence_embedding");
  }

  void read_dense(const fs::path& folder) {
    const Json config = Json::read(folder / "config.json");
    allow_only(config, {"in_features", "out_features", "bias", "activation_function", "module_input_name",
                        "module_output_name"});
    require_pooled_input(config);
    if (config["in_features"].integer() != embedder_.width)
      config["in_features"].reject(fmt::format("must be {}, the width that the module before gives", embedder_.width));
    const int columns = config["out_features"].integer(1, kMaxDimension);
    embedder_.head.emplace_back(
        DenseLayer{.weights = tensor(folder, "linear.weight", {columns, embedder_.width}),
                   .bias = config["bias"].boolean_or(true) ? tensor(folder, "linear.bias", {columns}) : kAbsent,
                   .activation = torch_activation(config["activation_function"], Activation::kTanh)});
    embedder_.width = columns;
  }

  VectorId tensor(const fs::path& folder, std::string_view name, const std::vector<std::int64_t>& shape) {
    const fs::path path = folder / kSingleWeightFile;
    if (!has_entry(path)) {
      fail(
          "{}: this file is missing, and Strop does not read pytorch_model.bin. Load the model in "
          "sentence-transformers, and save it again",
          path.string());
    }
    const File file(path);
    const MappedFile map(file);
    for (const Tensor& found : parse_safetensors(map.bytes(), path.string())) {
      if (found.name != name || found.shape != shape) continue;
      const VectorId id = Builder(model_.graph).vector(values_of(found));
      map.require_unchanged(file);
      model_.vector_parameters += model_.graph.vectors[id].size();
      return id;
    }
    fail("{}: it has no tensor {} of the shape that the modules imply. Download the model again", path.string(), name);
  }

  void read_prompts(const Json& settings) {
    if (const Json prompts = settings["prompts"]; !prompts.is_null()) {
      prompts.for_each_member(
          [&](const std::string& name, const Json& prompt) { embedder_.prompts[name] = prompt.string_or(""); });
    }
    const Json name = settings["default_prompt_name"];
    if (name.is_null()) return;
    if (!embedder_.prompts.contains(name.string())) name.reject("is not one of the prompts");
    embedder_.default_prompt = embedder_.prompts[name.string()];
  }

  void finish_reranker(const Json& settings) {
    if (embedder_.width != 1) {
      embedder_.refusal = fmt::format(
          "{}: this model is a classifier with {} labels (id2label in config.json), and a reranker has one. Strop "
          "gives only its activations",
          folder_.string(), embedder_.width);
    }
    Json activation = settings["activation_fn"];
    if (activation.is_null()) activation = config_["sentence_transformers"]["activation_fn"];
    if (activation.is_null()) activation = config_["sbert_ce_default_activation_function"];
    embedder_.head.emplace_back(torch_activation(activation, Activation::kSigmoid));
  }

  void finish_vectors(const Json& settings) {
    embedder_.width = std::min(embedder_.width, dimension(settings["truncate_dim"], embedder_.width));
    embedder_.head.emplace_back(Shortening{embedder_.width});
    const Json widths = config_["matryoshka_dimensions"];
    embedder_.is_matryoshka = config_["is_matryoshka"].boolean_or(!widths.is_null());
    if (widths.is_null()) return;
    for (const Json& width : widths.elements()) embedder_.matryoshka_widths.push_back(width.integer(1, kMaxDimension));
  }

  const fs::path& folder_;
  const fs::path& tokenizer_folder_;
  const Json& config_;
  bool is_classifier_;
  ModelGraph& model_;
  Embedder& embedder_;
};

ValueId output_of_last_norm(const Graph& graph) {
  const auto last = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(),
                                 [](const Node& node) { return std::holds_alternative<Norm>(node.op); });
  return std::get<Norm>(last->op).output;
}

}  // namespace

bool is_sequence_classifier(const Checkpoint& checkpoint) {
  if (const fs::path& folder = modules_folder(checkpoint); has_entry(folder / kModulesFile))
    return transformer_module_config(folder)["transformer_task"].string_or("") == "sequence-classification";
  const Json classes = checkpoint.config()["architectures"];
  return !classes.is_null() && std::ranges::any_of(classes.elements(), [](const Json& name) {
    return name.string().ends_with("ForSequenceClassification");
  });
}

int count_labels(const Json& config) {
  if (config["id2label"].is_null()) return dimension(config["num_labels"], 2);
  int labels = 0;
  config["id2label"].for_each_member([&](const std::string& /*id*/, const Json& /*label*/) { ++labels; });
  if (labels == 0) config["id2label"].reject("is empty");
  return labels;
}

void read_sentence_modules(const Checkpoint& checkpoint, ModelGraph& model) {
  if (model.encoder_only) return SentenceModules(checkpoint, model).read();
  if (model.encoder || !has_entry(modules_folder(checkpoint) / kModulesFile)) {
    model.embedder.refusal = fmt::format(
        "{}: this {} model is made to generate text, and gives no embeddings or scores. Use an encoder such as "
        "sentence-transformers/all-MiniLM-L6-v2, or a decoder-only model that has sentence-transformers' modules.json",
        checkpoint.folder().string(), model.architecture);
    return;
  }
  model.embedder.states = output_of_last_norm(model.graph);
  try {
    SentenceModules(checkpoint, model).read();
  } catch (const Error& error) {
    model.embedder.refusal = error.what();
  }
}

}  // namespace strop

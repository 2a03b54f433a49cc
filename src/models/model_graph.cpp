#include "models/model_graph.h"

#include <algorithm>

#include "base/error.h"
#include "formats/packed_names.h"
#include "models/architectures.h"
#include "models/edit_sites.h"
#include "models/generation_config.h"
#include "models/sentence_modules.h"
#include "models/tap_detours.h"

namespace strop {
namespace {

// A classifier or reward model shares its model_type with the language model, and its head would be ignored.
void require_language_model(const Json& classes) {
  if (classes.is_null()) return;
  for (const Json& name : classes.elements()) {
    if (name.string().ends_with("Classification") || name.string().ends_with("QuestionAnswering")) {
      name.reject(fmt::format("is {}, which does not generate text. Use a causal language model", name.dump()));
    }
  }
}

// An embedding model may have been saved without its head.
bool reads_head(const ModelGraph& model) {
  return model.embedder.states == kAbsent ||
         std::ranges::count(model.roles, TensorClass::kHead, &MatrixRole::kind) != 0;
}

void use_long_context(ModelGraph& model) {
  LongContext& context = *model.long_context;
  model.graph.vectors[context.frequencies] = context.replacement;
  model.dimensions.context_length = context.length;
  context.in_use = true;
}

bool holds_codes(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors(), [](const auto& entry) {
    return entry.second.decoder && !entry.second.decoder->coding({}).is_float();
  });
}

}  // namespace

void require_logits(const ModelGraph& model) {
  if (model.logits != kAbsent) return;
  fail("this {} model has no logits, so it cannot generate text. Use {}", model.architecture,
       model.embedder.is_reranker ? "`strop rerank` or model.rerank" : "`strop embed` or model.embed");
}

std::string context_advice(const ModelGraph& model) {
  if (!model.long_context || model.long_context->in_use) return "Shorten it";
  return fmt::format("Shorten it, or load the model with --long-context (long_context) for {} tokens",
                     model.long_context->length);
}

int memory_rows(const ModelGraph& model, int source_tokens) {
  const VectorId learned = model.encoder->learned_rows;
  if (learned == kAbsent) return source_tokens;
  return source_tokens + static_cast<int>(model.graph.vectors[learned].size()) / model.dimensions.width;
}

ModelGraph describe_model(const Checkpoint& checkpoint, const LoadOptions& options) {
  const bool as_quantized = checkpoint.is_quantized() && options.weights == "exact";
  std::string kv = options.kv;
  if (kv.empty() && as_quantized) kv = checkpoint.config()[kQuantizationKey]["kv"].string_or("f16");
  // Weights that another program has quantised get the cache that Strop's own do.
  if (kv.empty() && options.weights == "exact" && holds_codes(checkpoint)) kv = "f16";
  ModelGraph model = describe_model(checkpoint, Policy(options.weights, kv));
  model.weights_name = as_quantized ? "quantised" : options.weights;
  if (options.long_context && model.long_context) use_long_context(model);
  return model;
}

ModelGraph describe_model(const Checkpoint& checkpoint, const Policy& policy) {
  const Json type = checkpoint.config()["model_type"];
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (type.string() == architecture.model_type) {
      if (!architecture.is_encoder_only) require_language_model(checkpoint.config()["architectures"]);
      ModelGraph model{.architecture = type.string(), .files = checkpoint.watch()};
      architecture.describe(checkpoint, policy, model);
      add_side_paths(checkpoint, model);
      add_tap_detours(model);
      if (!model.encoder_only) read_generation_config(checkpoint, model);
      read_sentence_modules(checkpoint, model);
      if (!reads_head(model)) model.logits = kAbsent;
      add_edit_sites(model);
      std::vector<MatrixRole> roles = model.roles;
      if (model.ple_table) roles.push_back(model.ple_table->role);
      policy.require_overrides_match(roles);
      return model;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.model_type);
  }
  type.reject(
      fmt::format("is {}, an architecture that Strop does not run. Use a model of type {}", type.dump(), known));
}

}  // namespace strop

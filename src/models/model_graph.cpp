#include "models/model_graph.h"

#include <algorithm>

#include "base/error.h"
#include "formats/packed_names.h"
#include "models/architectures.h"
#include "models/generation_config.h"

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

}  // namespace

bool has_encoder(const Json& config) {
  const std::string& type = config["model_type"].string();
  return std::ranges::any_of(kArchitectures,
                             [&](const Architecture& known) { return known.has_encoder && type == known.model_type; });
}

ModelGraph describe_model(const Checkpoint& checkpoint, const LoadOptions& options) {
  const bool as_quantized = checkpoint.is_quantized() && options.weights == "exact";
  const bool follows_folder = as_quantized && options.kv.empty();
  const std::string kv = follows_folder ? checkpoint.config()[kQuantizationKey]["kv"].string_or("f16") : options.kv;
  ModelGraph model = describe_model(checkpoint, Policy(options.weights, kv));
  model.weights_name = as_quantized ? "quantised" : options.weights;
  return model;
}

ModelGraph describe_model(const Checkpoint& checkpoint, const Policy& policy) {
  const Json type = checkpoint.config()["model_type"];
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (type.string() == architecture.model_type) {
      require_language_model(checkpoint.config()["architectures"]);
      ModelGraph model{.architecture = type.string(), .files = checkpoint.watch()};
      architecture.describe(checkpoint, policy, model);
      read_generation_config(checkpoint, model);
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

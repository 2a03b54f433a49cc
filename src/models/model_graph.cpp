#include "models/model_graph.h"

#include "base/error.h"
#include "models/architectures.h"

namespace strop {
namespace {

struct Architecture {
  const char* model_type;
  void (*describe)(const Checkpoint&, const Policy&, ModelGraph&);
};

constexpr Architecture kArchitectures[] = {
    {"gpt2", describe_gpt2},   {"llama", describe_llama}, {"mistral", describe_llama},
    {"qwen2", describe_llama}, {"qwen3", describe_llama},
};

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

ModelGraph describe_model(const Checkpoint& checkpoint, const LoadOptions& options) {
  return describe_model(checkpoint, Policy(options.weights, options.kv));
}

ModelGraph describe_model(const Checkpoint& checkpoint, const Policy& policy) {
  const Json type = checkpoint.config()["model_type"];
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (type.string() == architecture.model_type) {
      require_language_model(checkpoint.config()["architectures"]);
      ModelGraph model{.architecture = type.string()};
      architecture.describe(checkpoint, policy, model);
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

#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/tensor.h"

namespace strop {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightFile = "adapter_model.safetensors";

/// What LoRA adds to a module's output: a scale times (up x down x the input + bias).
struct LowRankPair {
  std::string module;  ///< as the adapter's config would name it
  std::optional<Tensor> down;
  std::optional<Tensor> up;
  std::optional<Tensor> bias;
  bool is_embedding = false;  ///< the input is a token, so `down` has a column for each
};

/// A tensor's name without the prefixes by which checkpoints and adapters of one model differ.
std::string bare_tensor_name(std::string_view name);

/// A PEFT folder with a LoRA adapter. Refuses the variants that are more than a sum of low rank.
class Adapter {
 public:
  /// Maps its weights into `files`.
  Adapter(const std::filesystem::path& folder, MappedFiles& files);

  const std::string& file() const { return file_; }
  const Json& config() const { return config_; }
  const TensorMap& stored() const { return stored_; }
  /// By the bare name of the weight that each adds to.
  const std::map<std::string, LowRankPair>& pairs() const { return pairs_; }

  /// Puts the tensors that were trained whole in the place of the base's, and returns the config that then holds.
  Json replace_tensors(TensorMap& tensors, const Json& base_config) const;

 private:
  void sort_tensor(const Tensor& tensor);

  std::string file_;
  Json config_;
  TensorMap stored_;
  std::map<std::string, LowRankPair> pairs_;
  TensorMap whole_;  ///< by bare name
};

/// Whether a tensor belongs to a part of a multimodal model that text never passes through.
bool is_of_other_tower(std::string_view name);

}  // namespace strop

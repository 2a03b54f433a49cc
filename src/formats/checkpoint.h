#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/tensor.h"
#include "strop/poll.h"

namespace strop {

/// A Hugging Face model folder: its configs, and its safetensors files checked and mapped.
class Checkpoint {
 public:
  /// A quantised folder is read whole, to verify its checksums. `poll` is called meanwhile.
  explicit Checkpoint(const std::filesystem::path& folder, const Poll& poll = {});

  const std::filesystem::path& folder() const { return folder_; }
  const Json& config() const { return config_; }
  /// Null if the folder has no generation_config.json.
  const Json& generation_config() const { return generation_config_; }
  /// Every `eos_token_id` of both configs; if neither has the key, the default of transformers' config class.
  std::vector<int> stop_ids() const;
  /// The `bos_token_id` of generation_config.json, else of config.json; null if there is none.
  Json bos_id() const;

  /// Whether `strop quantize` wrote this folder.
  bool is_quantized() const { return is_quantized_; }
  const std::map<std::string, Tensor, std::less<>>& tensors() const { return tensors_; }
  /// Null if there is no tensor of that name.
  const Tensor* find(std::string_view name) const;
  /// The tensors' bytes stay readable while this is held.
  std::shared_ptr<const void> mappings() const { return files_; }
  FileWatch watch() const { return FileWatch(files_); }

 private:
  /// The key in both configs, or the architecture's default if neither has it.
  std::vector<Json> token_settings(std::string_view key) const;

  std::filesystem::path folder_;
  Json config_;
  Json generation_config_;
  bool is_quantized_ = false;
  std::shared_ptr<MappedFiles> files_ = std::make_shared<MappedFiles>();
  std::map<std::string, Tensor, std::less<>> tensors_;
};

}  // namespace strop

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/adapter.h"
#include "formats/model_location.h"
#include "formats/tensor.h"
#include "strop/poll.h"

namespace strop {

/// A model's configs and tensors, checked and mapped, as a plain Hugging Face folder would have them. The files may be
/// such a folder, one that another program has quantised, or GGUF.
class Checkpoint {
 public:
  /// A quantised folder is read whole, to verify its checksums. `poll` is called meanwhile.
  explicit Checkpoint(ModelLocation location, const Poll& poll = {});
  explicit Checkpoint(const std::filesystem::path& model, const Poll& poll = {})
      : Checkpoint(ModelLocation{.model = model}, poll) {}
  /// A copy whose tensors offer no codes, for whoever rounds all of them anew.
  Checkpoint with_float_values() const;

  const ModelLocation& location() const { return location_; }
  /// The model's folder or GGUF file.
  const std::filesystem::path& folder() const { return location_.model; }
  /// Null if there is none. The tensors that it replaces whole are among tensors() already.
  const Adapter* adapter() const { return adapter_.get(); }
  const Json& config() const { return config_; }
  /// Null if the folder has no generation_config.json.
  const Json& generation_config() const { return generation_config_; }
  /// Every `eos_token_id` of both configs; if neither has the key, the default of transformers' config class.
  std::vector<int> stop_ids() const;
  /// The `bos_token_id` of generation_config.json, else of config.json; null if there is none.
  Json bos_id() const;

  /// Whether `strop quantize` wrote this folder.
  bool is_quantized() const { return is_quantized_; }
  const TensorMap& tensors() const { return tensors_; }
  /// As the model's files hold them.
  const TensorMap& stored_tensors() const { return stored_; }
  /// Null if there is no tensor of that name.
  const Tensor* find(std::string_view name) const;
  /// The tensors' bytes stay readable while this is held.
  std::shared_ptr<const void> mappings() const { return files_; }
  FileWatch watch() const { return FileWatch(files_); }

 private:
  void read_folder(const std::filesystem::path& folder, const Poll& poll);
  /// The key in both configs, or the architecture's default if neither has it.
  std::vector<Json> token_settings(std::string_view key) const;

  ModelLocation location_;
  Json config_;
  Json generation_config_;
  bool is_quantized_ = false;
  std::shared_ptr<MappedFiles> files_ = std::make_shared<MappedFiles>();
  TensorMap stored_;
  TensorMap tensors_;
  std::shared_ptr<const Adapter> adapter_;
};

}  // namespace strop

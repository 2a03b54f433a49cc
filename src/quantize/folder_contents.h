#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/safetensors.h"
#include "models/model_graph.h"

// What goes into a quantised folder.
namespace strop::shrink {

/// The format of each matrix, by MatrixId, and of the PLE table if there is one. A float format keeps the original.
struct Formats {
  std::vector<WeightFormat> matrices;
  WeightFormat table = WeightFormat::kF32;
};

/// Where everything lies in the weight file.
class WeightFilePlan {
 public:
  /// The checkpoint must outlive the plan.
  WeightFilePlan(const Checkpoint& checkpoint, const ModelGraph& model, const Formats& formats);

  std::size_t bytes() const { return header_.size() + data_bytes_; }
  std::size_t matrix_offset(MatrixId matrix) const { return header_.size() + matrix_offsets_[matrix]; }
  std::size_t table_offset() const { return header_.size() + table_offset_; }
  /// Writes the header and the tensors that stay as they are.
  void write_unpacked(const File& file, const Poll& poll) const;

 private:
  std::size_t append(TensorSpec spec);

  std::vector<TensorSpec> specs_;
  std::vector<std::size_t> matrix_offsets_;
  std::size_t table_offset_ = 0;
  std::vector<std::pair<const Tensor*, std::size_t>> kept_;
  std::size_t data_bytes_ = 0;
  std::string header_;
};

struct Companions {
  std::size_t bytes = 0;
  /// Those that can change a result, which are all but the licence files. They are sorted and relative to the folder.
  std::vector<std::string> checked;
};

/// Copies the tokenizer, template, generation and licence files.
Companions copy_companions(const std::filesystem::path& from, const std::filesystem::path& to);

/// The original config.json with the entry that marks the folder as quantised. `kv` is its default KV cache.
std::string quantized_config(const Json& original, const std::string& kv, const char* calibration, std::size_t tokens);

}  // namespace strop::shrink

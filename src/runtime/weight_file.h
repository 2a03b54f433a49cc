#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/progress.h"
#include "formats/safetensors.h"
#include "models/model_graph.h"

// Writes packed weights to a file: that of a quantised folder, of the weight cache, or of a passing copy.
namespace strop {

/// The format of each matrix, by MatrixId, and of the PLE table if there is one. A float format keeps the original.
struct Formats {
  std::vector<WeightFormat> matrices;
  WeightFormat table = WeightFormat::kF32;
};

/// Where everything lies in a weight file. The model and the checkpoint must outlive it.
class WeightFilePlan {
 public:
  /// For a file that has only what is packed.
  WeightFilePlan(const ModelGraph& model, Formats formats);
  /// For a file that can replace the checkpoint's.
  WeightFilePlan(const ModelGraph& model, Formats formats, const Checkpoint& checkpoint);

  const ModelGraph& model() const { return model_; }
  /// The matrices that the file holds packed.
  std::span<const MatrixId> matrices() const { return matrices_; }
  bool packs(MatrixId matrix) const { return !info(formats_.matrices[matrix]).is_float(); }
  MatrixLayout layout(MatrixId matrix) const {
    return model_.graph.matrices[matrix].in_format(formats_.matrices[matrix]);
  }
  /// Of the packed matrices.
  double weights() const;
  const std::string& header() const { return header_; }
  std::size_t bytes() const { return header_.size() + data_bytes_; }
  std::size_t matrix_offset(MatrixId matrix) const { return header_.size() + matrix_offsets_[matrix]; }
  std::size_t table_offset() const { return header_.size() + table_offset_; }

  /// Makes the file, claims its space, and writes the header and the tensors that stay as they are.
  File create(const std::filesystem::path& path, const Poll& poll) const;
  /// A copy of the model that reads its packed matrices from the written file, where they lie.
  ModelGraph model_reading(const std::shared_ptr<const MappedFiles>& owner, const MappedFile& file) const;

 private:
  std::size_t append(TensorSpec spec);
  void make_header();

  const ModelGraph& model_;
  Formats formats_;
  std::vector<MatrixId> matrices_;
  std::vector<TensorSpec> specs_;
  std::vector<std::size_t> matrix_offsets_;
  std::size_t table_offset_ = 0;
  std::vector<std::pair<const Tensor*, std::size_t>> kept_;
  std::size_t data_bytes_ = 0;
  std::string header_;
};

/// Fills in the matrices of a planned file, an expert at a time. A plain matrix is its own expert 0.
class MatrixWriter {
 public:
  using Packer = std::function<void(const MatrixSource& source, const MatrixLayout& layout, std::byte* out)>;

  /// `phase` advances by the number of weights.
  MatrixWriter(const WeightFilePlan& plan, const File& file, Phase& phase);

  /// Whether some of the matrix is still to be written.
  bool awaits(MatrixId matrix) const;
  /// Does nothing if the plan does not pack the matrix, or if this expert is written already.
  void write(MatrixId matrix, int expert, const Packer& pack);
  /// Rounds all that is not yet written to the nearest levels.
  void round_rest(ThreadPool& pool);

 private:
  const WeightFilePlan& plan_;
  const File& file_;
  Phase& phase_;
  std::vector<std::vector<bool>> is_due_;
  Buffer packed_;
};

}  // namespace strop

#pragma once

#include <optional>
#include <vector>

#include "cuda/backend.h"
#include "cuda/kv_caches.h"
#include "cuda/weight_ops.h"

namespace strop::cuda {

/// What all programs of one model share on the GPU. Its weights never move.
class ResidentModel {
 public:
  ResidentModel(const strop::Graph& model_graph, std::span<const MatrixSource> sources, const BackendOptions& given,
                const Poll& poll);

  int threads() const { return threads_; }
  /// Without data for kAbsent, as is a vector.
  PackedMatrix matrix(MatrixId id) const { return id == kAbsent ? PackedMatrix{} : matrices_[id]; }
  float* vector(VectorId id) const { return id == kAbsent ? nullptr : vectors_[id]; }

  struct LargeProducts {
    Blas blas;
    DeviceMemory expanded;  ///< has room for at least one panel of every matrix
  };
  /// Made on first use. Null if cuBLASLt is not installed.
  LargeProducts* large_products();

  const strop::Graph& graph;
  const BackendOptions options;
  Stream stream;
  Stream copies;  ///< takes outputs away while `stream` goes on
  KvCaches caches;

 private:
  void upload_weights(std::span<const MatrixSource> sources, const Poll& poll);

  int threads_ = 0;
  DeviceMemory weights_;
  std::vector<PackedMatrix> matrices_;
  std::vector<float*> vectors_;
  std::optional<LargeProducts> large_products_;
};

/// The size of one panel as floats.
std::size_t expanded_panel_bytes(int depth);

}  // namespace strop::cuda

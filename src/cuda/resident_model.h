#pragma once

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

  ~ResidentModel() { stream.drain(); }

  int threads() const { return threads_; }
  /// Without data for kAbsent, as is a vector.
  PackedMatrix matrix(MatrixId id) const { return id == kAbsent ? PackedMatrix{} : matrices_[id]; }
  float* vector(VectorId id) const { return id == kAbsent ? nullptr : vectors_[id]; }

  NormGroup norm(const NormParameters& parameters) const;

  /// Makes what products of many rows share, with room for so many bytes of expanded weights.
  void reserve_large_products(std::size_t expanded_bytes);
  float* partial_sums() const { return partial_sums_.as<float>(); }
  std::byte* expanded_weights() const { return expanded_.empty() ? nullptr : expanded_.back().data(); }

  const strop::Graph& graph;
  const BackendOptions options;
  Stream stream;
  Stream copies;  ///< takes outputs away while `stream` goes on
  KvCaches caches;

 private:
  PackedMatrix adopt(std::byte* data, const MatrixLayout& layout, unsigned* largest);
  void upload_weights(std::span<const MatrixSource> sources, const Poll& poll);

  int threads_ = 0;
  DeviceMemory weights_;
  std::vector<PackedMatrix> matrices_;
  std::vector<float*> vectors_;
  std::vector<float> largest_;  ///< magnitude in each vector
  DeviceMemory partial_sums_;
  std::vector<DeviceMemory> expanded_;  ///< the last is the largest; graphs may still point at the others
};

}  // namespace strop::cuda

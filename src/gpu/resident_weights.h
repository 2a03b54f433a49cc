#pragma once

#include <vector>

#include "gpu/arguments/weight_ops.h"
#include "gpu/backend.h"
#include "gpu/runtime.h"

namespace strop::gpu {

/// A graph's matrices and vectors on the GPU, where they never move. A matrix that is too large for one allocation is
/// cut between its panels into pieces.
class ResidentWeights {
 public:
  ResidentWeights(Stream& stream, const Graph& graph, std::span<const MatrixSource> sources,
                  const BackendOptions& options, const Poll& poll);

  /// That packed them.
  int threads() const { return threads_; }
  /// The columns from `first`, which begins a panel, to the end of its piece. Without data for kAbsent, as is a vector.
  PackedMatrix matrix(MatrixId id, int first = 0) const;
  float* vector(VectorId id) const { return id == kAbsent ? nullptr : vectors_[id]; }
  NormGroup norm(const NormParameters& parameters) const;

 private:
  std::vector<std::byte*> allocate(Driver& driver, std::span<const std::size_t> sizes, std::size_t largest);

  const Graph& graph_;
  int threads_ = 0;
  std::vector<DeviceMemory> slabs_;
  std::vector<std::vector<PackedMatrix>> pieces_;  ///< of each matrix. All but its last have the same columns
  std::vector<float*> vectors_;
  std::vector<float> largest_;  ///< magnitude in each vector
};

}  // namespace strop::gpu

#pragma once

#include <vector>

#include "gpu/backend.h"
#include "gpu/kernels.h"
#include "gpu/kv_caches.h"
#include "gpu/resident_weights.h"

namespace strop::gpu {

/// What all programs of one model share on the GPU.
class ResidentModel {
 public:
  ResidentModel(Driver& gpu, const Graph& model_graph, std::span<const MatrixSource> sources,
                const BackendOptions& given, const Poll& poll);
  ~ResidentModel() { stream.drain(); }

  /// See ProductNeeds.
  void reserve_workspace(std::size_t bytes);
  std::byte* workspace() const { return workspaces_.empty() ? nullptr : workspaces_.back().data(); }

  Driver& driver;
  const Graph& graph;
  const BackendOptions options;
  Stream stream;
  Stream copies;  ///< takes outputs away while `stream` goes on
  KvCaches caches;
  const ResidentWeights weights;

 private:
  std::vector<DeviceMemory> workspaces_;  ///< the last is the largest; recordings may still point at the others
};

}  // namespace strop::gpu

#include "gpu/resident_model.h"

#include <bit>

namespace strop::gpu {

ResidentModel::ResidentModel(Driver& gpu, const Graph& model_graph, std::span<const MatrixSource> sources,
                             const BackendOptions& given, const Poll& poll)
    : driver(gpu),
      graph(model_graph),
      options(given),
      stream(gpu),
      copies(gpu),
      caches(graph, stream),
      weights(stream, graph, sources, options, poll) {}

// Growing by a power of two keeps the earlier ones smaller than the last.
void ResidentModel::reserve_workspace(std::size_t bytes) {
  if (bytes > (workspaces_.empty() ? 0 : workspaces_.back().size()))
    workspaces_.emplace_back(driver, std::bit_ceil(bytes), "the workspace of a large product");
}

}  // namespace strop::gpu

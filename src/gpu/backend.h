#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "gpu/driver.h"
#include "program/backend.h"

namespace strop::gpu {

struct BackendOptions {
  bool graphs = true;
  int threads = 0;  ///< that pack the weights
  /// A back end that converts weights for a large product does so for at most this many bytes at a time.
  std::size_t expansion_bytes = 256U << 20;
  std::size_t largest_allocation = SIZE_MAX;  ///< for weights, if it is less than the device's
};

/// Packs the graph's matrices from `sources` and copies them to the GPU. The graph must outlive the back end.
std::unique_ptr<Backend> make_backend(Driver& driver, const Graph& graph, std::span<const MatrixSource> sources,
                                      const BackendOptions& options, const Poll& poll = {});

}  // namespace strop::gpu

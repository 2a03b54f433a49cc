#pragma once

#include <memory>
#include <span>

#include "program/backend.h"

namespace strop::cuda {

struct BackendOptions {
  bool graphs = true;
  int threads = 0;  ///< that pack the weights
  /// A large product takes weights other than f16 and bf16 as two parts, at most this many bytes at a time.
  std::size_t expansion_bytes = 256U << 20;
};

/// Packs the graph's matrices from `sources` and copies them to the GPU. The graph must outlive the back end.
/// Throws Error with the reason if there is no usable GPU.
std::unique_ptr<Backend> make_backend(const strop::Graph& graph, std::span<const MatrixSource> sources,
                                      const BackendOptions& options, const Poll& poll = {});

}  // namespace strop::cuda

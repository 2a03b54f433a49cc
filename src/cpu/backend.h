#pragma once

#include <memory>
#include <span>

#include "cpu/kernels.h"
#include "program/backend.h"

namespace strop::cpu {

/// Packs the graph's matrices from `sources`, except those that can be read in place until Backend::settle.
/// Sources that are packed already are read where they lie.
/// The graph must outlive the back end. `tuning` is as in LoadOptions.
std::unique_ptr<Backend> make_backend(const Graph& graph, std::span<const MatrixSource> sources, const Kernels& kernels,
                                      int threads, const Poll& poll = {}, const std::string& tuning = "none");

}  // namespace strop::cpu

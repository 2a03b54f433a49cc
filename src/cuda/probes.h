#pragma once

#include "cuda/runtime.h"

// Kernels that run at one of the GPU's limits. Each thread writes its result to a word of `sink`, so that no work can
// be optimised away.
namespace strop::cuda {

constexpr unsigned kProbeThreads = 256;

/// `bytes` is a multiple of 16. `sink` holds blocks * kProbeThreads words.
STROP_LAUNCHER void launch_read_probe(Stream& stream, const void* data, std::size_t bytes, unsigned blocks,
                                      unsigned* sink);

constexpr int kFlopsPerProbeRound = 256;  ///< of each thread
STROP_LAUNCHER void launch_fp32_probe(Stream& stream, int rounds, unsigned blocks, float* sink);

}  // namespace strop::cuda

#pragma once

#include <cstddef>

// Kernels that run at one of the GPU's limits. Each thread writes its result to a word of `sink`, so that no work can
// be optimised away.
namespace strop::gpu {

constexpr unsigned kProbeThreads = 256;

/// Sums the words of `data`, each of them once.
struct ReadProbe {
  const void* data;
  std::size_t bytes;  ///< a multiple of 16
  unsigned* sink;     ///< has blocks * kProbeThreads words
  unsigned blocks;
};

struct Fp32Probe {
  static constexpr int kFlopsPerRound = 256;  ///< of each thread

  float* sink;
  unsigned blocks;
  int rounds;
  float factor = 0.5F;  ///< which a compiler cannot know
};

}  // namespace strop::gpu

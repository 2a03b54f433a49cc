#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/driver.h"

/// Runs a kernel's blocks one after another on the calling thread, each of their threads as a fibre.
namespace strop::cuda::stand_in {

/// Of the thread that is running.
struct Position {
  Dims thread, block, block_size, grid_size;
  int lane;
};
extern Position position;

/// Where a kernel waits.
struct Site {
  const char* file;
  int line;
  static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

constexpr std::size_t kMaxSharedBytes = 99 << 10;  // the least among the supported GPUs

/// Throws Error, naming the kernel, block and thread, for what a GPU would punish or leave undefined.
void run_grid(const KernelCall& call, const LaunchShape& shape);

/// Waits for the whole block, and returns how many threads voted.
int meet_block(bool vote, Site site);
/// Waits for the lanes in `mask`, among which `source` must be. Returns what each passed, and 0 for the other lanes.
const std::uint64_t* meet_warp(unsigned mask, std::uint64_t value, int source, Site site);

/// A lane's share of a product on tensor cores, as cuda/tensor_cores.cuh describes it.
struct LaneOperands {
  unsigned a[4];
  unsigned b[2];
  float* sums;
};
/// The operands are tf32, or else f16.
void multiply_in_warp(LaneOperands own, bool is_tf32, Site site);

void* static_shared(const void* key, std::size_t bytes, std::size_t alignment);
void* dynamic_shared_bytes();
[[noreturn]] void misaligned();

}  // namespace strop::cuda::stand_in

#pragma once

#include "bench/decode_bench.h"
#include "strop/device.h"

namespace strop {

struct SparseCase {
  int resolution;
  int channels;
};

/// Each case runs on voxels drawn uniformly and on a sphere's surface, with the rows shuffled.
struct SparseWorkload {
  std::vector<SparseCase> cases = {{32, 64}, {64, 64}, {64, 128}, {128, 128}};
  double occupancy = 0.10;
  int threads = 0;
  Device device = Device::kCpu;
};

/// Times the map and a 3x3x3 submanifold convolution in the same rounds as the fp32 peak, after checking the result.
/// A case that fails is reported, and the others still run.
BenchResult bench_sparse(const SparseWorkload& workload, const TimingPlan& plan);

/// One table from the JSON files that bench_sparse gave on several machines.
Report compare_sparse(const std::vector<std::string>& paths);

}  // namespace strop

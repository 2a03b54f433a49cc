#include "cuda/kernel.cuh"
#include "cuda/probes.h"

namespace strop::cuda {
namespace {

struct ReadProbe {
  const uint4* data;
  std::size_t count;
  unsigned* sink;
};

__global__ void read_probe_kernel(ReadProbe probe) {
  constexpr int kInFlight = 4;
  const std::size_t self = std::size_t{blockIdx.x} * kProbeThreads + threadIdx.x;
  const std::size_t threads = std::size_t{gridDim.x} * kProbeThreads;
  unsigned sum = 0;
  for (std::size_t first = self; first < probe.count; first += kInFlight * threads) {
    uint4 words[kInFlight];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      words[i] = first + i * threads < probe.count ? probe.data[first + i * threads] : make_uint4(0, 0, 0, 0);
    }
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) sum += words[i].x + words[i].y + words[i].z + words[i].w;
  }
  probe.sink[self] = sum;
}

struct Fp32Probe {
  int rounds;
  float factor;
  float* sink;
};

__global__ void fp32_probe_kernel(Fp32Probe probe) {
  constexpr int kChains = 8;
  float chains[kChains];
  STROP_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = static_cast<float>(threadIdx.x + i);
  for (int round = 0; round < probe.rounds; ++round) {
    STROP_UNROLL
    for (int i = 0; i < kFlopsPerProbeRound / 2; ++i) chains[i % kChains] = fmaf(chains[i % kChains], probe.factor, 1);
  }
  float sum = 0;
  STROP_UNROLL
  for (int i = 0; i < kChains; ++i) sum += chains[i];
  probe.sink[blockIdx.x * kProbeThreads + threadIdx.x] = sum;
}

}  // namespace

void launch_read_probe(Stream& stream, const void* data, std::size_t bytes, unsigned blocks, unsigned* sink) {
  launch(stream, "read probe", read_probe_kernel, {{blocks}, {kProbeThreads}},
         {static_cast<const uint4*>(data), bytes / sizeof(uint4), sink});
}

void launch_fp32_probe(Stream& stream, int rounds, unsigned blocks, float* sink) {
  launch(stream, "fp32 probe", fp32_probe_kernel, {{blocks}, {kProbeThreads}}, {rounds, 0.5F, sink});
}

}  // namespace strop::cuda

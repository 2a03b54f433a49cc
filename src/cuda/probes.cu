#include "cuda/kernel.cuh"

namespace strop::cuda {
namespace {

__global__ void read_probe_kernel(ReadProbe probe) {
  constexpr int kInFlight = 4;
  const std::size_t self = std::size_t{blockIdx.x} * kProbeThreads + threadIdx.x;
  const std::size_t threads = std::size_t{gridDim.x} * kProbeThreads;
  const auto* data = static_cast<const uint4*>(probe.data);
  const std::size_t count = probe.bytes / sizeof(uint4);
  unsigned sum = 0;
  for (std::size_t first = self; first < count; first += kInFlight * threads) {
    uint4 words[kInFlight];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      words[i] = first + i * threads < count ? data[first + i * threads] : make_uint4(0, 0, 0, 0);
    }
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) sum += words[i].x + words[i].y + words[i].z + words[i].w;
  }
  probe.sink[self] = sum;
}

__global__ void fp32_probe_kernel(Fp32Probe probe) {
  constexpr int kChains = 8;
  float chains[kChains];
  STROP_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = static_cast<float>(threadIdx.x + i);
  for (int round = 0; round < probe.rounds; ++round) {
    STROP_UNROLL
    for (int i = 0; i < Fp32Probe::kFlopsPerRound / 2; ++i)
      chains[i % kChains] = fmaf(chains[i % kChains], probe.factor, 1);
  }
  float sum = 0;
  STROP_UNROLL
  for (int i = 0; i < kChains; ++i) sum += chains[i];
  probe.sink[blockIdx.x * kProbeThreads + threadIdx.x] = sum;
}

}  // namespace

void launch_read_probe(Stream& stream, const ReadProbe& probe) {
  launch(stream, "read probe", read_probe_kernel, {{probe.blocks}, {kProbeThreads}}, probe);
}

void launch_fp32_probe(Stream& stream, const Fp32Probe& probe) {
  launch(stream, "fp32 probe", fp32_probe_kernel, {{probe.blocks}, {kProbeThreads}}, probe);
}

}  // namespace strop::cuda

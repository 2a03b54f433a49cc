#include "cuda/ceilings.h"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/probes.h"

namespace strop::cuda {
namespace {

struct GpuProbe {
  Stream stream;
  // Whole waves, whether a multiprocessor holds 1,536 threads or 2,048.
  unsigned blocks = 24 * device_info().multiprocessors;
  DeviceMemory sink{std::size_t{blocks} * kProbeThreads * sizeof(float), "a probe's results"};
  DeviceMemory data;
};

}  // namespace

Ceiling read_bandwidth(ThreadPool& /*pool*/) {
  const auto probe = std::make_shared<GpuProbe>();
  // Large enough for neither the cache nor the launch to count.
  const DeviceInfo& device = device_info();
  const std::size_t bytes = std::min(64 * device.l2_bytes, device.memory_bytes / 16) / 16 * 16;
  probe->data = DeviceMemory(bytes, "the bandwidth probe");
  probe->stream.fill(probe->data.data(), 0x5A, bytes);
  const auto read = [probe, bytes] {
    launch_read_probe(probe->stream, probe->data.data(), bytes, probe->blocks, probe->sink.as<unsigned>());
    probe->stream.synchronize();
  };
  read();
  return {{"read bandwidth", read}, static_cast<double>(bytes)};
}

Ceiling fp32_peak(ThreadPool& /*pool*/) {
  constexpr double kSeconds = 2e-3;
  const auto probe = std::make_shared<GpuProbe>();
  const double per_round = 1.0 * probe->blocks * kProbeThreads * kFlopsPerProbeRound;
  const int rounds = 1 + static_cast<int>(kSeconds * device_info().peak_flops / per_round);
  const auto compute = [probe, rounds] {
    launch_fp32_probe(probe->stream, rounds, probe->blocks, probe->sink.as<float>());
    probe->stream.synchronize();
  };
  compute();
  return {{"fp32 peak", compute}, per_round * rounds};
}

void describe_gpu(Report& machine) {
  const DeviceInfo& device = device_info();
  machine.add("gpu", "GPU", device.name)
      .add("gpu_isa", "its ISA", fmt::format("sm_{}", device.capability))
      .add("multiprocessors", "multiprocessors", device.multiprocessors)
      .add("gpu_memory_bytes", "its memory", {device.memory_bytes, Unit::kBytes})
      .add("gpu_l2_bytes", "its L2 cache", {device.l2_bytes, Unit::kBytes})
      .add("driver", "driver's CUDA",
           fmt::format("{}.{}", device.driver_version / 1000, device.driver_version / 10 % 100));
}

}  // namespace strop::cuda

#include "gpu/ceilings.h"

#include <algorithm>

#include "gpu/kernels.h"
#include "measure/timing.h"

namespace strop::gpu {
namespace {

struct GpuProbe {
  // Whole waves, whether a multiprocessor holds 1,536 threads or 2,048.
  explicit GpuProbe(Driver& driver)
      : blocks(24 * driver.info().multiprocessors),
        sink(driver, std::size_t{blocks} * kProbeThreads * sizeof(float), "a probe's results"),
        stream(driver) {}

  unsigned blocks;
  DeviceMemory sink;
  DeviceMemory data;
  Stream stream;
};

}  // namespace

Ceiling read_bandwidth(Driver& driver) {
  const auto probe = std::make_shared<GpuProbe>(driver);
  // Large enough for neither the cache nor the launch to count.
  const DeviceInfo& device = driver.info();
  const std::size_t bytes =
      std::min({64 * device.cache_bytes, device.memory_bytes / 16, device.largest_allocation}) / 16 * 16;
  probe->data = DeviceMemory(driver, bytes, "the bandwidth probe");
  probe->stream.fill(probe->data.data(), 0x5A, bytes);
  const auto read = [probe, bytes] {
    probe->stream.kernels().read_probe(probe->stream,
                                       {probe->data.data(), bytes, probe->sink.as<unsigned>(), probe->blocks});
    probe->stream.synchronize();
  };
  read();
  return {{"read bandwidth", read}, static_cast<double>(bytes)};
}

Ceiling fp32_peak(Driver& driver) {
  constexpr double kSeconds = 2e-3;
  constexpr int kMostRounds = 1 << 14;
  const auto probe = std::make_shared<GpuProbe>(driver);
  const auto compute = [probe](int rounds) {
    const double start = now_seconds();
    probe->stream.kernels().fp32_probe(probe->stream, {probe->sink.as<float>(), probe->blocks, rounds});
    probe->stream.synchronize();
    return now_seconds() - start;
  };
  // The better of two, since the first may load the kernel or wake the GPU.
  int rounds = 1;
  while (rounds < kMostRounds && std::min(compute(rounds), compute(rounds)) < kSeconds) rounds *= 2;
  return {{"fp32 peak", [=] { compute(rounds); }},
          1.0 * probe->blocks * kProbeThreads * Fp32Probe::kFlopsPerRound * rounds};
}

void describe_gpu(const Driver& driver, Report& machine) {
  const DeviceInfo& device = driver.info();
  machine.add("gpu", "GPU", device.name)
      .add("gpu_isa", "its ISA", device.isa)
      .add("gpu_memory_bytes", "its memory", {device.memory_bytes, Unit::kBytes})
      .add("driver", "its driver", device.driver);
  driver.describe(machine);
}

}  // namespace strop::gpu

#include "measure/machine.h"

#include <algorithm>
#include <cstring>

#include "base/system.h"
#include "cpu/kernels.h"
#include "cuda/ceilings.h"
#include "strop/error.h"
#include "strop/runtime.h"

namespace strop {
namespace {

constexpr std::size_t kMegabyte = 1U << 20;
// Threads take pieces as they come free, so one that is held up does not lower the ceiling.
constexpr std::size_t kReadPiece = 2 * kMegabyte;
constexpr std::size_t kPeakPiecesPerThread = 16;
constexpr std::int64_t kPeakRounds = 200'000;

}  // namespace

Report describe_machine(int threads, Device device) {
  const CacheSizes& caches = cache_sizes();
  Report machine = Report::record()
                       .add("cpu", "CPU", cpu_name())
                       .add("cores", "cores", available_cores())
                       .add("threads", "threads", threads)
                       .add("isa", "ISA", isa())
                       .add("l1_bytes", "L1 data cache", {caches.l1, Unit::kBytes})
                       .add("l2_bytes", "L2 cache", {caches.l2, Unit::kBytes})
                       .add("l3_bytes", "L3 cache", {caches.l3, Unit::kBytes})
                       .add("version", "Strop", version())
                       .add("compiler", __VERSION__);
  return device == Device::kCuda ? with_gpu(machine) : machine;
}

Ceiling Ceilings::read_bandwidth() {
  if (device_ == Device::kCuda) return cuda_read_bandwidth();
  const std::size_t pieces = std::max(4 * cache_sizes().l3, 512 * kMegabyte) / kReadPiece;
  buffer_.reserve(pieces * kReadPiece);
  // Pages that were never written all map to one page of zeros, which stays in cache.
  pool_.for_each(pieces, [&](std::size_t piece, int) {
    std::memset(buffer_.data() + piece * kReadPiece, static_cast<int>(piece % 255 + 1), kReadPiece);
  });
  // The best prefetch distance differs between machines, and a poor one would flatter every share of this ceiling.
  std::vector<Contender> readers;
  for (const std::size_t ahead : {512, 1024, 4096}) {
    const auto read = [this, pieces, ahead, probe = cpu::kernels().probes.read] {
      pool_.for_each(pieces,
                     [&](std::size_t piece, int) { probe(buffer_.data() + piece * kReadPiece, kReadPiece, ahead); });
    };
    readers.push_back({"read bandwidth", read});
  }
  const Timings trial = time_contenders(readers, {.rounds = 3});
  std::size_t best = 0;
  for (std::size_t i = 1; i < readers.size(); ++i) {
    if (const std::optional<Spread> gain = trial.speedup(i, best); gain && gain->median > 1) best = i;
  }
  return {readers[best], static_cast<double>(pieces * kReadPiece)};
}

Ceiling Ceilings::fp32_peak() {
  return device_ == Device::kCuda ? cuda_fp32_peak() : peak("fp32 peak", cpu::kernels().probes.peak_fp32);
}

Ceiling Ceilings::int8_peak() { return peak("int8 peak", cpu::kernels().probes.peak_int8); }

Ceiling Ceilings::peak(const char* name, double (*probe)(std::int64_t)) {
  const std::size_t pieces = kPeakPiecesPerThread * pool_.size();
  const auto compute = [this, pieces, probe] { pool_.for_each(pieces, [&](std::size_t, int) { probe(kPeakRounds); }); };
  return {{name, compute}, static_cast<double>(pieces) * probe(kPeakRounds)};
}

Report bench_machine(int threads, const TimingPlan& plan, Device device) {
  Ceilings ceilings(threads, device);
  const Ceiling read = ceilings.read_bandwidth();
  const Ceiling fp32 = ceilings.fp32_peak();
  const std::optional<Ceiling> int8 = device == Device::kCpu ? std::optional(ceilings.int8_peak()) : std::nullopt;
  std::vector contenders{read.contender, fp32.contender};
  if (int8) contenders.push_back(int8->contender);
  const Timings timings = time_contenders(contenders, plan);
  if (const auto failure = timings.failure()) throw Error(*failure);
  Report rates =
      Report::record()
          .add("read_bytes_per_second", "read bandwidth", {timings.rate(0, read.work), Unit::kBytesPerSecond})
          .add("fp32_flops_per_second", "fp32 peak", {timings.rate(1, fp32.work), Unit::kFlopsPerSecond});
  if (int8) rates.add("int8_ops_per_second", "int8 peak", {timings.rate(2, int8->work), Unit::kOpsPerSecond});
  return Report::record()
      .add("machine", "Machine", describe_machine(ceilings.threads(), device))
      .add("ceilings", "Ceilings, median [min, max]", rates.add("read_buffer_bytes", read.work))
      .add("timings", timings.raw());
}

}  // namespace strop

#include "measure/machine.h"

#include "base/system.h"
#include "strop/error.h"
#include "strop/runtime.h"

namespace strop {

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
  if (const auto describe = device_row(device).ceilings.describe) describe(machine);
  return machine;
}

Report bench_machine(int threads, const TimingPlan& plan, Device device) {
  Ceilings ceilings(threads, device);
  const Ceiling read = ceilings.read_bandwidth();
  const Ceiling fp32 = ceilings.fp32_peak();
  const std::optional<Ceiling> int8 = ceilings.has_int8_peak() ? std::optional(ceilings.int8_peak()) : std::nullopt;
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

#pragma once

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "measure/timing.h"
#include "strop/device.h"

namespace strop {

/// What a timing depends on: the CPU, its caches, the kernel table, the threads, the build and any GPU.
Report describe_machine(int threads, Device device = Device::kCpu);

/// A contender that runs at one of the machine's limits, and the bytes or operations of one call.
struct Ceiling {
  Contender contender;
  double work;
};

/// Time these in the same rounds as the work that is set beside them: a shared machine's limits move within minutes.
/// The contenders refer to this object.
class Ceilings {
 public:
  /// 0 means default_threads().
  explicit Ceilings(int threads, Device device = Device::kCpu) : pool_(threads), device_(device) {}

  int threads() const { return pool_.size(); }
  /// Fills a buffer several times the size of the caches, which counts towards the process's peak memory from then on.
  Ceiling read_bandwidth();
  Ceiling fp32_peak();
  /// Only the CPU has one.
  Ceiling int8_peak();

 private:
  Ceiling peak(const char* name, double (*probe)(std::int64_t));

  ThreadPool pool_;
  Device device_;
  Buffer buffer_;
};

/// The machine and its ceilings.
Report bench_machine(int threads, const TimingPlan& plan, Device device = Device::kCpu);

}  // namespace strop

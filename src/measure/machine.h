#pragma once

#include "base/thread_pool.h"
#include "measure/timing.h"
#include "program/device_row.h"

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
  explicit Ceilings(int threads, Device device = Device::kCpu) : pool_(threads), probes_(device_row(device).ceilings) {}

  int threads() const { return pool_.size(); }
  /// Fills a buffer several times the size of the caches, which counts towards the process's peak memory.
  Ceiling read_bandwidth() { return probes_.read_bandwidth(pool_); }
  Ceiling fp32_peak() { return probes_.fp32_peak(pool_); }
  bool has_int8_peak() const { return probes_.int8_peak != nullptr; }
  Ceiling int8_peak() { return probes_.int8_peak(pool_); }

 private:
  ThreadPool pool_;
  const DeviceCeilings& probes_;
};

/// The machine and its ceilings.
Report bench_machine(int threads, const TimingPlan& plan, Device device = Device::kCpu);

}  // namespace strop

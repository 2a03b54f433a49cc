#pragma once

#include "cpu/vendor.h"
#include "measure/timing.h"
#include "tune/tune_search.h"

namespace strop::tune {

/// Three contenders have this many orders.
constexpr int kOrders = 6;

struct ReplayRequest {
  std::filesystem::path tuning;
  std::filesystem::path folder;
  std::vector<cpu::Matmul> shapes;  ///< none: every entry
  TimingPlan plan{.rounds = kOrders, .warmup_ms = 20, .samples = 5, .sample_ms = 10};
  std::optional<int> threads;  ///< none: the tuning's
  /// Called once the tuning is accepted. It may be empty, and may return nothing. Unless it is empty, a GPU's vendor is
  /// cuBLASLt.
  std::function<std::optional<Vendor>(int threads)> vendor;
  const cpu::Kernels* kernels = nullptr;  ///< null: the table in use
  Progress progress;
  std::optional<Device> device;  ///< none: the tuning's
};

struct ReplayResult {
  Report report;
  std::optional<std::string> failure;  ///< the first, if a row is INCOMPLETE
  bool any_faster = false;
  Device device = Device::kCpu;
};

/// Judges a search's choices. Writes results.json, results.md, and a copy of the tuning with the verdicts.
ReplayResult replay(const ReplayRequest& request);

/// Of paired ratios: "faster" or "slower" if every round agrees, else "unclear"; "INCOMPLETE" if there are none.
std::string verdict_of(const std::optional<Spread>& speedup);
/// The throughput's verdict, unless the latency's contradicts it.
std::string overall_verdict(const std::string& throughput, const std::string& latency);

}  // namespace strop::tune

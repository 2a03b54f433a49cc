#pragma once

#include <string>
#include <vector>

#include "bench/decode_bench.h"
#include "strop/poll.h"

namespace strop {

struct CaptureWorkload {
  std::vector<std::string> taps;  ///< none: every block's output
  std::string dtype = "bf16";
  int sequences = 8;
  int tokens = 512;    ///< in each
  std::string folder;  ///< where the scratch store goes; empty: the current folder
};

/// Times three passes over random token ids, each as far as the last tap: one that keeps only that tap's batch, one
/// that retains every tap's rows in memory, and one that writes them to a store as `capture` does.
BenchResult bench_capture(const std::string& path_or_name, const LoadOptions& options, const CaptureWorkload& workload,
                          const TimingPlan& plan, const Poll& poll = {});

}  // namespace strop

#pragma once

#include "bench/decode_bench.h"
#include "strop/poll.h"

namespace strop {

struct StoreWorkload {
  std::string folder = ".";  ///< on the disk to measure; a temporary folder is made in it
  std::string dtype = "f16";
  int rows = 100'000;
  int width = 4096;
  int batches = 24;
  int batch_size = 4096;
};

/// Times writing, scans and random batches, warm and cold, in the same rounds as plain sequential writes and reads of
/// as many bytes. Every row is checked first.
BenchResult bench_store(
    const StoreWorkload& workload, const TimingPlan& plan, const Poll& poll = [] {});

}  // namespace strop

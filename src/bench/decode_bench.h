#pragma once

#include "measure/timing.h"
#include "strop/model.h"

namespace strop {

struct DecodeWorkload {
  int prompt = 256;          ///< tokens of prefill, into an empty cache
  int tokens = 32;           ///< decoded one by one
  std::optional<int> depth;  ///< tokens in the cache when decoding starts; none: `prompt`
  bool profile = false;      ///< adds one pass of each with a clock between ops
};

struct BenchResult {
  Report report;
  std::optional<std::string> failure;
};

/// Times prefill and decode on random token ids, without sampling, in the same rounds as the machine's ceilings.
BenchResult bench_decode(const std::string& path_or_name, const LoadOptions& options, const DecodeWorkload& workload,
                         const TimingPlan& plan);

}  // namespace strop

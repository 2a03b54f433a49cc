#pragma once

#include <string>
#include <vector>

#include "bench/decode_bench.h"

namespace strop {

struct DraftWorkload {
  std::vector<std::string> prompts;  ///< none: one to copy, one to edit, and one that repeats nothing
  int tokens = 144;                  ///< the most in an answer
};

/// Times greedy answers with and without drafting, from their first token on. It fails if their tokens differ.
BenchResult bench_draft(const std::string& path_or_name, const LoadOptions& options, const DraftWorkload& workload,
                        const TimingPlan& plan);

}  // namespace strop

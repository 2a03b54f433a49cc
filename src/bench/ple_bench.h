#pragma once

#include <string>

#include "measure/timing.h"
#include "strop/model.h"
#include "text/document.h"

namespace strop {

struct PleWorkload {
  std::string text;  ///< a file; empty for the synthetic workload alone
  TextForm text_form;
  double hot_share = 0.9;  ///< of the synthetic lookups; the others are spread over the whole table
  int lookups = 20'000;    ///< of the synthetic workload, and at most of the text
  int batch = 256;         ///< tokens at a time: a prompt's chunk, or 1 as in decoding
  bool cold = false;       ///< drops the table from the system's file cache before each pass
};

/// Measures lookups in a model's per-layer embeddings with no hot set, a learned one and a counted one.
/// No other weights are loaded.
Report bench_ple(const std::string& path_or_name, const LoadOptions& options, const PleWorkload& workload,
                 const TimingPlan& plan);

}  // namespace strop

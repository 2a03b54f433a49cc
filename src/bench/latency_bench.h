#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/report.h"
#include "strop/translate.h"

namespace strop {

struct LatencyWorkload {
  TranslateOptions options;
  int warm = 20;         ///< lines that are translated first, untimed
  bool profile = false;  ///< adds one pass with a clock between ops
};

/// Translates the lines one at a time and times each from text to text. `on_line` gets each one's record, outside the
/// timing. Returns the summary.
Report bench_latency(const std::string& path_or_name, const LoadOptions& options, std::span<const std::string> lines,
                     const LatencyWorkload& workload, const std::function<void(const Report&)>& on_line);

}  // namespace strop

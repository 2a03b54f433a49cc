#pragma once

#include <optional>
#include <string>

#include "bench/decode_bench.h"
#include "text/document.h"

namespace strop {

struct LayerWorkload {
  std::optional<std::string> quantized;  ///< a folder that stands in for the options' weights
  std::optional<std::string> text;       ///< none: random token ids
  TextForm text_form;
  std::optional<int> layer;  ///< none: the first sliding and the first global one
  int tokens = 128;          ///< at most Backend::kMaxRows
};

/// Sets quantised layers beside the exact ones, on the exact model's inputs. Only a layer's own weights are packed.
BenchResult bench_layers(const std::string& path_or_name, const LoadOptions& options, const LayerWorkload& workload,
                         const TimingPlan& plan);

}  // namespace strop

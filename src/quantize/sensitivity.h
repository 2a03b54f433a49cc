#pragma once

#include <filesystem>
#include <vector>

#include "models/model_graph.h"
#include "quantize/calibration_text.h"
#include "quantize/format_errors.h"

namespace strop::shrink {

/// The mean KL divergence that quantising one matrix alone adds.
struct Sensitivity {
  std::array<double, kWeightFormats> costs{};

  double cost(WeightFormat format) const { return costs[static_cast<int>(format)]; }
  void add(double trial_divergence, const FormatErrors& errors);
};

/// By MatrixId. Calibrates a narrow copy of each matrix on part of `text`, in the file `scratch`, and tries one at a
/// time in `reader` on another part.
std::vector<Sensitivity> measure_sensitivity(const ModelGraph& model, const ModelGraph& reader, const Windows& text,
                                             const std::filesystem::path& scratch, ThreadPool& pool,
                                             const Progress& progress);

/// A guess from each matrix's class and size, in no unit, for when there is no text.
std::vector<Sensitivity> assume_sensitivity(const ModelGraph& model, ThreadPool& pool);

}  // namespace strop::shrink

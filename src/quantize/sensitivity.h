#pragma once

#include <filesystem>
#include <vector>

#include "models/model_graph.h"
#include "quantize/calibration_text.h"

namespace strop::shrink {

/// The mean KL divergence that quantising one matrix alone adds.
struct Sensitivity {
  double rounding = 0;  ///< from its weights' error at q4
  double inputs = 0;    ///< from rounding its inputs to int8, which only q8 is spared

  double cost(WeightFormat format) const;
};

/// By MatrixId. Calibrates a q4 copy of each matrix on part of `text`, in the file `scratch`, and tries one at a time
/// in the exact model on another part.
std::vector<Sensitivity> measure_sensitivity(const ModelGraph& model, const Windows& text,
                                             const std::filesystem::path& scratch, int threads,
                                             const Progress& progress);

/// A guess from each matrix's class and size, in no unit, for when there is no text.
std::vector<Sensitivity> assume_sensitivity(const ModelGraph& model);

}  // namespace strop::shrink

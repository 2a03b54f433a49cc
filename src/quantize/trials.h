#pragma once

#include <vector>

#include "base/progress.h"
#include "quantize/calibration_text.h"

namespace strop::shrink {

/// What comes of giving one matrix other weights, in one of the stages that use it.
struct Trial {
  MatrixId matrix;
  bool is_lookup;
  double divergence;  ///< an estimate of the mean KL divergence that this causes
};

/// Tries each packed matrix of `substitutes` in `model`, on the beginnings of a few windows.
std::vector<Trial> run_trials(const ModelGraph& model, const ModelGraph& substitutes, const Windows& text, int threads,
                              const Progress& progress);

}  // namespace strop::shrink

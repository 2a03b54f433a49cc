#pragma once

#include <span>

#include "quantize/sensitivity.h"
#include "runtime/weight_file.h"

namespace strop::shrink {

/// Everything that can be quantised in one format.
Formats uniform_formats(const ModelGraph& model, WeightFormat format);

/// The weights that `formats` quantises, and their packed bytes.
struct PackedSize {
  double weights = 0;
  std::size_t bytes = 0;

  double bits() const { return 8 * static_cast<double>(bytes) / weights; }
};
PackedSize packed_size(const ModelGraph& model, const Formats& formats);

/// Formats that take at most `bytes` packed, which q2 must, and cost little by `sensitivities`.
Formats spend_budget(const ModelGraph& model, std::span<const Sensitivity> sensitivities, std::size_t bytes);

}  // namespace strop::shrink

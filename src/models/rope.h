#pragma once

#include <vector>

#include "base/json.h"

namespace strop {

struct Rope {
  std::vector<float> frequencies;  ///< radians a position, for each pair of a head's dimensions
  float scale = 1;                 ///< of the cosines and sines
  int context_length = 0;          ///< what the scaling stretches the context to
};

/// Reads `rope_parameters` (transformers 5), or `rope_theta` and `rope_scaling` (transformers 4).
Rope read_rope(const Json& config, int head_size, int max_positions);
/// Reads the settings of one type of layer, in a model where they differ. These may be proportional: only the first
/// pairs turn, and the others have frequency 0.
Rope read_layer_rope(const Json& settings, double theta, int head_size, int max_positions);

}  // namespace strop

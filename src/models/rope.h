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

}  // namespace strop

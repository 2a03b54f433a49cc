#pragma once

#include <vector>

#include "base/json.h"

namespace strop {

struct Rope {
  std::vector<float> frequencies;  ///< radians a position, for each pair of a head's dimensions
  float scale = 1;                 ///< of the cosines and sines
  int context_length = 0;          ///< what the scaling stretches the context to
  /// LongRoPE has other frequencies for a context longer than `context_length`, up to this length.
  int long_context_length = 0;
  std::vector<float> long_frequencies = {};
};

/// What an architecture takes for the keys that a config lacks, and its own names for them.
struct RopeDefaults {
  double theta = 10000;
  const char* theta_key = "rope_theta";
  /// Of each head, the share that turns. 0 for an architecture that can only turn all of it.
  double share = 0;
  const char* share_key = "partial_rotary_factor";
  const char* settings = "{}";  ///< `rope_parameters`, as JSON
  int trained_length = 0;       ///< `original_max_position_embeddings`, if the config's class has that key
  bool yarn_is_longrope = false;
};

/// Reads `rope_parameters` (transformers 5), or `rope_theta` and `rope_scaling` (transformers 4).
Rope read_rope(const Json& config, int head_size, int max_positions, const RopeDefaults& defaults = {});
/// Reads the settings of one type of layer, in a model where they differ. These may be proportional: only the first
/// pairs turn, and the others have frequency 0.
Rope read_layer_rope(const Json& settings, double theta, int head_size, int max_positions);

}  // namespace strop

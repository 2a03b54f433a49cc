#pragma once

#include "gpu/arguments/frame.h"
#include "program/ops.h"

// The ops that carry a state from row to row. `state` is its place in a sequence's table of caches.
namespace strop::gpu {

/// The state is a ring of the latest inputs, by position.
struct ConvolveArguments {
  RowSpan rows;
  int state;
  int width;
  int tap_count;
  const float* taps;
  const float* bias;
  Activation activation;
  View input;
  View output;
};

/// Each strip of each head has a state of its own, so that no two blocks share one.
struct ScanArguments {
  static constexpr int kWidestKey = 256;

  /// The position that the matrix has reached, the matrix, and the notes of the rows since.
  static constexpr std::size_t strip_floats(int key_size) {
    return 1 + Scan::kStripColumns * key_size + kUndoRows * (Scan::kStripColumns + key_size + 1);
  }

  RowSpan rows;
  int sequences;  ///< at least as many as the run has
  int state;
  int heads;
  int group;  ///< heads that share a query and a key
  int key_size;
  int value_size;
  const float* step_bias;
  const float* log_decay;
  View queries;
  View keys;
  View values;
  View steps;
  View rates;
  View output;
};

}  // namespace strop::gpu

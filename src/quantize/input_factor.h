#pragma once

#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "strop/poll.h"

namespace strop::shrink {

/// What an error in a matrix costs, given its inputs X. With the inputs in `order`, X'X = U' diag(costs) U, and a
/// column's error e costs the sum over k of costs[k] * (U e)[k]^2. U is upper triangular with a unit diagonal, so
/// rounding from the last position to the first can cancel all of each term but its own rounding error.
struct InputFactor {
  /// The input at each position, padded to whole blocks. Blocks stay whole, and the strongest inputs come last,
  /// which leaves the most others to make up for them.
  std::vector<int> order;
  std::vector<float> costs;
  Buffer coupling;  ///< U above its diagonal, in a square row-major matrix

  int size() const { return static_cast<int>(order.size()); }
  const float* row(int position) const { return coupling.as<float>() + position * order.size(); }
};

struct InputSample {
  const float* values;  ///< finite, row-major
  std::size_t rows;
  int width;
  /// The weights are looked up too, as a tied head's are, so their own error matters in every direction.
  bool also_looked_up;
  bool rotated = false;  ///< the weights will be in a rotated format
};

InputFactor factor_inputs(const InputSample& sample, ThreadPool& pool, const Poll& poll);

}  // namespace strop::shrink

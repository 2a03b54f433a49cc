#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "strop/poll.h"

namespace strop::shrink {

/// What an error in a matrix costs, given its inputs X. With the inputs in `order`, X'X = U' diag(costs) U, and a
/// column's error e costs the sum over k of costs[k] * (U e)[k]^2. U is upper triangular with a unit diagonal, so
/// rounding from the last position to the first can cancel all of each term but its own rounding error.
///
/// Positions come in segments, and those of different segments count as unrelated. The work then grows with the width
/// and not with its square.
struct InputFactor {
  /// The input at each position, padded to whole blocks. Spans and blocks stay whole, and a short span stays at the
  /// end. Otherwise the strongest inputs come last, which leaves the most others to make up for them.
  std::vector<int> order;
  std::vector<float> costs;
  int segment = 0;          ///< positions in each but the last: whole spans
  bool is_rotated = false;  ///< X has been rotated, as the rotated formats do with their inputs
  Buffer coupling;          ///< U above its diagonal, with `segment` floats for each position

  int size() const { return static_cast<int>(order.size()); }
  int segment_end(int position) const { return std::min(size(), (position / segment + 1) * segment); }
  /// U's element, for two positions of one segment.
  float* at(int row, int column) const {
    return coupling.as<float>() + static_cast<std::size_t>(row) * segment + column % segment;
  }
};

struct InputSample {
  const float* values;  ///< finite, row-major
  std::size_t rows;
  int width;

  std::span<const float> row(std::size_t index) const {
    return {values + index * width, static_cast<std::size_t>(width)};
  }
  /// The sum of a row's squares.
  double energy(std::size_t index) const;
};

InputFactor factor_inputs(const InputSample& sample, bool rotated, int widest_segment, ThreadPool& pool,
                          const Poll& poll);

}  // namespace strop::shrink

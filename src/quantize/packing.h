#pragma once

#include <span>

#include "base/file.h"
#include "base/progress.h"
#include "quantize/stages.h"

namespace strop::shrink {

/// A matrix to quantise, and its place in a file.
struct PackingJob {
  MatrixId matrix;
  MatrixLayout layout;
  std::size_t offset;
};

/// Runs `text` through the exact model layer by layer, and rounds each matrix to suit the inputs that it meets.
/// Matrices that are only looked up, and all of them if there is no text, are rounded to the nearest levels.
/// `phase` advances by the number of weights.
void pack_matrices(const ModelGraph& model, std::span<const PackingJob> jobs, Stages::Text text, const File& file,
                   int threads, Phase& phase);

void pack_table(const RowTable& table, const File& file, std::size_t offset, int threads, Phase& phase);

inline double count_weights(const MatrixLayout& layout) { return static_cast<double>(layout.weights()); }

}  // namespace strop::shrink

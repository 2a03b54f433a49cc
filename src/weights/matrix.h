#pragma once

#include <string>

#include "base/arithmetic.h"
#include "base/thread_pool.h"
#include "weights/format.h"

namespace strop {

/// The shape and format of a packed matrix, which maps `depth` inputs to `columns` outputs.
struct MatrixLayout {
  WeightFormat format;
  int columns;
  int depth;

  int panels() const { return ceil_div(columns, kPanelWidth); }
  std::size_t panel_bytes() const { return ceil_div(depth, kBlockDepth) * info(format).block_bytes; }
  std::size_t bytes() const { return panels() * panel_bytes(); }
};

/// Float weights as a file or a caller holds them, possibly unaligned.
struct MatrixSource {
  std::string name;  ///< for errors
  const std::byte* data;
  WeightFormat format;
  std::size_t column_stride;  ///< in elements; this or depth_stride is 1
  std::size_t depth_stride;
  bool mapped = false;  ///< lies in a MappedFile, whose pages are released as they are packed
};

/// Fills `layout.bytes()` bytes. A float layout must have the source's format.
void pack_matrix(const MatrixSource& source, const MatrixLayout& layout, std::byte* out, ThreadPool& pool);

/// Writes the `layout.depth` weights of one column: a token's embedding, if the matrix is a vocabulary head.
void read_column(const MatrixLayout& layout, const std::byte* packed, int column, float* out);

/// Converts possibly unaligned values of a float format.
void widen(WeightFormat format, const std::byte* values, std::size_t count, float* out);

}  // namespace strop

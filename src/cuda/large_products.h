#pragma once

#include "cuda/launchers.h"

// The kernels behind launch_many_rows. Tensor cores multiply f16, so an input becomes two parts of f16, and so do
// weights that are not f16 already.
namespace strop::cuda {

inline bool is_f16(const FusedProjection& projection) {
  return projection.main.format == WeightFormat::kF16 &&
         (projection.factor.data == nullptr || projection.factor.format == WeightFormat::kF16);
}

/// Rows of a product's input as two f16 parts, in the order of a SharedTile's columns.
struct SplitRows {
  static constexpr int kDepthUnit = 128;

  std::byte* data;
  float* scales;  ///< by row: what its parts are multiplied by
  int depth;      ///< padded to whole units. A row takes as many bytes as so many floats
};

struct SplitArguments {
  RowSpan rows;
  ProductInput input;
  SplitRows output;
};

/// All matrices are f16, or all are what launch_expand writes.
struct TiledProduct {
  static constexpr int kTileRows = 128;
  static constexpr int kTileColumns = 256;

  RowSpan rows;
  SplitRows input;
  Projections projections;
  bool expanded;
  float* partials;  ///< room for a tile for each multiprocessor
};

/// Writes each block of a matrix as two of f16: the weights' first parts, and their second parts.
struct ExpandArguments {
  static constexpr int kBlockBytes = 2 * sizeof(DenseBlock<F16>);

  PackedMatrix matrix;
  std::byte* output;  ///< aligned to 16 bytes
};

void launch_split(Stream& stream, const SplitArguments& a);
void launch_expand(Stream& stream, const ExpandArguments& a);
void launch_tiled_product(Stream& stream, const TiledProduct& a);

}  // namespace strop::cuda

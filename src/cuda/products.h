#pragma once

#include "cuda/weight_ops.h"

// The kernels of a Linear op.
namespace strop::cuda {

/// Up to this many rows the weights' bytes decide a product's time, and attention has too few queries to fill a GPU.
constexpr int kFewRows = 32;

struct ProductInput {
  View values;
  NormGroup norm;  ///< as wide as the input, or without a gain for none. Only if can_fuse_norm
  int depth;
  bool rotated;  ///< the weights are, and so the input has to be
};

struct FusedProjection {
  PackedMatrix main;
  PackedMatrix factor;  ///< without data if there is no gate
  Epilogue epilogue;
};

inline bool is_f16(const FusedProjection& projection) {
  return projection.main.format == WeightFormat::kF16 &&
         (projection.factor.data == nullptr || projection.factor.format == WeightFormat::kF16);
}

struct Projections {
  static constexpr int kMost = 4;

  int count;
  FusedProjection items[kMost];
};

/// The slots of a routed product, sorted into tiles that share an expert. A tile is that expert's number, and then
/// `tile_slots` numbers of slots. Both are negative where there is none.
struct ExpertTiles {
  int* numbers = nullptr;
  int count = 0;
  int tile_slots = 0;
  int slots_for_each_input = 1;
};

/// A row's bits do not depend on how many there are. With experts, the views have a row for each slot.
struct FewRowsArguments {
  static constexpr int kMostTileRows = 16;

  RowSpan rows;
  ProductInput input;
  Projections projections;
  ExpertTiles experts;
};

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
struct ManyRowsArguments {
  static constexpr int kTileRows = 128;
  static constexpr int kTileColumns = 256;

  RowSpan rows;
  SplitRows input;
  Projections projections;
  bool expanded;
  float* partials;  ///< room for a tile for each multiprocessor
};

/// Whether rows of that depth fit into shared memory whole.
STROP_LAUNCHER bool can_fuse_norm(int depth);
/// How many rows launch_few_rows can give one block.
STROP_LAUNCHER int most_tile_rows(int depth);
STROP_LAUNCHER void launch_few_rows(Stream& stream, const FewRowsArguments& arguments);
STROP_LAUNCHER void launch_split(Stream& stream, const SplitArguments& arguments);
STROP_LAUNCHER void launch_many_rows(Stream& stream, const ManyRowsArguments& arguments);

}  // namespace strop::cuda

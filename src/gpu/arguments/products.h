#pragma once

#include <algorithm>

#include "gpu/arguments/weight_ops.h"

// The kernels of a Linear op.
namespace strop::gpu {

/// Up to this many rows the weights' bytes decide a product's time, and attention has too few queries to fill a GPU.
constexpr int kFewRows = 32;

struct ProductInput {
  View values;
  NormGroup norm;  ///< as wide as the input, or without a gain for none. Only if Kernels::can_fuse_norm
  int depth;
  Flag rotated;  ///< the weights are, and so the input has to be
};

struct FusedProjection {
  PackedMatrix main;
  PackedMatrix factor;  ///< without data if there is no gate
  Epilogue epilogue;
};

/// Its first columns, `count` at most.
inline FusedProjection first_columns(FusedProjection projection, int count) {
  const bool gated = projection.factor.data != nullptr;
  projection.main.columns = std::min({count, projection.main.columns, gated ? projection.factor.columns : count});
  if (gated) projection.factor.columns = projection.main.columns;
  return projection;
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
  int inputs_for_each_row = 1;
};

/// With experts, the views have a row for each slot.
struct ProductArguments {
  static constexpr int kMostTileRows = 16;

  RowSpan rows;
  ProductInput input;
  Projections projections;
  ExpertTiles experts;
};

/// What a product of more than kFewRows rows needs beside its arguments.
struct ProductNeeds {
  std::size_t scratch_floats = 0;   ///< in memory that each program has
  std::size_t workspace_bytes = 0;  ///< in memory that a model's programs share
};

struct ProductRoom {
  float* scratch;
  std::byte* workspace;
  std::size_t expansion_bytes;  ///< as in BackendOptions
};

}  // namespace strop::gpu

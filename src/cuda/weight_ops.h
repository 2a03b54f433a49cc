#pragma once

#include "cuda/row_ops.h"
#include "weights/format.h"

// The kernels that read packed matrices. They take the layouts of weights/format.h as they are.
namespace strop::cuda {

struct PackedMatrix {
  const std::byte* data = nullptr;  ///< aligned to 16 bytes
  std::size_t block_bytes = 0;
  WeightFormat format = WeightFormat::kF32;
  int columns = 0;
  int depth = 0;
};

struct EmbedArguments {
  RowSpan rows;
  PackedMatrix table;
  bool by_position;
  int offset;
  View output;
};

struct FusedProjection {
  PackedMatrix main;
  PackedMatrix factor;  ///< without data if there is no gate
  Epilogue epilogue;
};

/// A Linear op on a few rows. A row's bits do not depend on how many there are.
struct MatvecArguments {
  static constexpr int kMostProjections = 4;

  RowSpan rows;
  View input;
  NormGroup norm;  ///< as wide as the input, or without a gain for none
  int count;
  FusedProjection projections[kMostProjections];
};

/// Writes some panels as row-major floats: their padded depth by 16 columns for each.
struct ExpandArguments {
  PackedMatrix matrix;
  int first_panel;
  int panels;
  float* output;  ///< aligned to 16 bytes
};

STROP_LAUNCHER void launch_embed(Stream& stream, const EmbedArguments& arguments);
STROP_LAUNCHER void launch_matvec(Stream& stream, const MatvecArguments& arguments);
STROP_LAUNCHER void launch_expand(Stream& stream, const ExpandArguments& arguments);

}  // namespace strop::cuda

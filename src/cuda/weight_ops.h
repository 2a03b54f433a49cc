#pragma once

#include "cuda/row_ops.h"
#include "weights/format.h"

// Packed matrices on the GPU. Integer formats keep the bytes of weights/format.h. A block of floats is reordered,
// and bf16 becomes f16 under a scale. That changes no weight that is at least 2^-31 of its matrix's largest.
namespace strop::cuda {

/// What kernels need of a FormatInfo.
struct IntegerFormat {
  int bits;
  int zero;  ///< is taken from a code, if there is no table
  bool has_table;
  bool rotated;
  Scaling scaling;
  Offsets offsets;
  int scale_shift;  ///< the logarithm of `scale_depth`
  int field_bits;
  int fields_at;
  int floats_bytes;
  int span_bytes;
  int codes_at[kSpanBlocks];
  std::int8_t levels[32];
  std::int8_t fitted_scales[16];
};

/// The power of two that brings a magnitude, given by its bits, just below 2^15.
constexpr unsigned f16_scale_bits(unsigned magnitude) {
  const unsigned exponent = 268 - (magnitude >> 23 & 0xFF);
  return (exponent < 253 ? exponent : 253) << 23;
}

struct PackedMatrix {
  const std::byte* data = nullptr;  ///< aligned to 16 bytes
  int panel_bytes = 0;
  WeightFormat format = WeightFormat::kF32;
  int columns = 0;  ///< of one expert
  int depth = 0;
  float scale = 1;  ///< a weight as f16, or as two parts of f16, has been multiplied by this power of two
  IntegerFormat integers{};
};

/// Raises `largest` to the bits of the largest finite magnitude. Floats need not have been reordered.
struct MeasureArguments {
  PackedMatrix matrix;
  int experts;
  unsigned* largest;
};

/// Puts blocks of a float format into the order in which a warp reads them.
struct ReorderArguments {
  std::byte* data;
  std::size_t blocks;
  WeightFormat format;
  float scale;
};

struct EmbedArguments {
  RowSpan rows;
  PackedMatrix table;
  bool by_position;
  int offset;
  View output;
};

/// Writes each block of a matrix as two of f16: the weights' first parts, and their second parts.
struct ExpandArguments {
  static constexpr int kBlockBytes = 2 * sizeof(DenseBlock<F16>);

  PackedMatrix matrix;
  std::byte* output;  ///< aligned to 16 bytes
};

STROP_LAUNCHER void launch_measure(Stream& stream, const MeasureArguments& arguments);
STROP_LAUNCHER void launch_reorder(Stream& stream, const ReorderArguments& arguments);
STROP_LAUNCHER void launch_embed(Stream& stream, const EmbedArguments& arguments);
STROP_LAUNCHER void launch_expand(Stream& stream, const ExpandArguments& arguments);

}  // namespace strop::cuda

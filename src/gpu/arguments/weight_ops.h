#pragma once

#include "gpu/arguments/row_ops.h"
#include "weights/format.h"

// Packed matrices on the GPU. They have the bytes of weights/format.h, unless Kernels::adopt has changed them.
namespace strop::gpu {

/// What kernels need of a FormatInfo.
struct IntegerFormat {
  int bits;
  int zero;  ///< is taken from a code, if there is no table
  Flag has_table;
  Flag rotated;
  Word<Scaling> scaling;
  Word<Offsets> offsets;
  int scale_shift;  ///< the logarithm of `scale_depth`
  int field_bits;
  int fields_at;
  int floats_bytes;
  int span_bytes;
  int codes_at[kSpanBlocks];
  std::int8_t levels[32];
  std::int8_t fitted_scales[16];
};

struct PackedMatrix {
  const std::byte* data = nullptr;  ///< aligned to 16 bytes
  int panel_bytes = 0;
  Word<WeightFormat> format = WeightFormat::kF32;
  int columns = 0;  ///< of one expert
  int depth = 0;
  float scale = 1;  ///< what Kernels::adopt chose
  IntegerFormat integers{};
};

/// `first` begins a panel.
inline PackedMatrix columns_from(PackedMatrix matrix, int first) {
  if (matrix.data == nullptr) return matrix;
  matrix.data += static_cast<std::size_t>(first / kPanelWidth) * matrix.panel_bytes;
  matrix.columns -= first;
  return matrix;
}

/// The table may be a piece of a larger one. A row whose column is not in it stays as it is.
struct EmbedArguments {
  RowSpan rows;
  PackedMatrix table;
  int first_column;  ///< of the piece
  Flag by_position;
  int offset;
  View output;
};

}  // namespace strop::gpu

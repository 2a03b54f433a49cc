#pragma once

#include "base/arithmetic.h"
#include "weights/format.h"

namespace strop {

/// One row of a table that is looked up and never multiplied, packed by itself so that one read fetches it.
/// It is a run of the blocks of plain_format(format), whose columns hold 32 consecutive values each, padded with zeros.
/// A row joins the values of many layers, which differ in size, so rotating it would drown the small ones.
struct RowLayout {
  static constexpr int kBlockValues = kPanelWidth * kBlockDepth;

  WeightFormat format;
  int width;

  std::size_t bytes() const { return ceil_div(width, kBlockValues) * info(plain_format(format)).block_bytes; }
};

/// Fills `layout.bytes()` bytes. False if a value is not finite or too large for a scale.
bool pack_row(const RowLayout& layout, const float* values, std::byte* out);
void read_row(const RowLayout& layout, const std::byte* data, float* out);

}  // namespace strop

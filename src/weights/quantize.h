#pragma once

#include "weights/format.h"

namespace strop {

/// A block as signed levels under one scale for each column.
struct Levels {
  F16 scales[kPanelWidth];
  std::int32_t values[kBlockDepth][kPanelWidth];
};

/// Rounds to signed levels of `bits` bits. Below 8 bits each scale is searched for the least squared error.
/// False if a value is not finite or a scale does not fit f16.
bool quantize_block(const DenseBlock<float>& block, int bits, Levels& out);

}  // namespace strop

#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"
#include "weights/matrix.h"

namespace strop {

/// Row-major [columns, depth] values, rounded to a format and packed.
struct Packed {
  Packed(std::span<const float> values, const MatrixLayout& shape);

  /// The weights that the packed bytes stand for, row-major.
  std::vector<float> unpacked() const;

  MatrixLayout layout;
  Buffer bytes;
};

}  // namespace strop

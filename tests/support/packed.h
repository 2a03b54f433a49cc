#pragma once

#include <random>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "weights/matrix.h"
#include "weights/span.h"

namespace strop {

/// Row-major [columns, depth] values, rounded to a format and packed.
struct Packed {
  Packed(std::span<const float> values, const MatrixLayout& shape);
  /// Random weights of any format, with every code and scale that it can hold.
  Packed(std::mt19937& random, const MatrixLayout& shape);

  /// The weights that the packed bytes stand for, row-major.
  std::vector<float> unpacked() const;

  MatrixLayout layout;
  Buffer bytes;
};

/// Any codes and fields, under scales that keep the weights finite and of about one size.
Span random_span(std::mt19937& random, const FormatInfo& format);

}  // namespace strop

#pragma once

#include "weights/matrix.h"

namespace strop {

/// Whether f32 weights are all bf16 values, as in a model that was trained in bf16 and saved in f32. pack_matrix takes
/// a bf16 layout for such a source, and its products keep every bit. For others the answer comes after a few values.
bool is_widened_bf16(const MatrixSource& source, const MatrixLayout& layout);

}  // namespace strop

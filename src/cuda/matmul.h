#pragma once

#include "strop/matmul.h"

namespace strop::cuda {

/// strop::matmul on the GPU, with the copies there and back. It never polls.
void multiply_from_host(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, const Poll& poll);

}  // namespace strop::cuda

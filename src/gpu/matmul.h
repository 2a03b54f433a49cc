#pragma once

#include "gpu/driver.h"
#include "strop/matmul.h"

namespace strop::gpu {

/// strop::matmul on the GPU, with the copies there and back.
void multiply_from_host(Driver& driver, MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out);

}  // namespace strop::gpu

#pragma once

#include "cpu/gemm.h"
#include "strop/matmul.h"

namespace strop::cpu {

/// Throws the Errors that strop::matmul promises.
Gemm checked_gemm(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out);

}  // namespace strop::cpu

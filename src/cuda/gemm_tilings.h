#pragma once

#include "cuda/driver.h"
#include "gpu/arguments/gemm.h"

namespace strop::cuda {

/// Each is a kernel of its own. The largest blocks come first.
constexpr GemmTiling kGemmTilings[] = {
    {8, 8, 128, 128, 8}, {8, 8, 128, 64, 16}, {8, 4, 128, 64, 16}, {8, 4, 64, 64, 16}, {4, 4, 64, 64, 16},
    {4, 4, 32, 64, 32},  {2, 4, 32, 32, 32},  {4, 4, 32, 32, 16},  {1, 4, 16, 32, 32},
};

}  // namespace strop::cuda

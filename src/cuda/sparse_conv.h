#pragma once

#include <functional>

#include "sparse/operands.h"

// The map and the weights go to the GPU on their first use, and stay for as long as they live.
namespace strop::sparse {

/// It never polls.
void convolve_on_cuda(const Operands& operands, const Poll& poll);
/// The call returns when the output is ready on the GPU, where it stays.
std::function<void()> resident_cuda_convolution(const Operands& operands);

}  // namespace strop::sparse

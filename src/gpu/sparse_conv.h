#pragma once

#include <functional>

#include "gpu/driver.h"
#include "sparse/operands.h"

// The map and the weights go to the GPU on their first use, and stay for as long as they live.
namespace strop::gpu {

void convolve(Driver& driver, const sparse::Operands& operands);
/// The call returns when the output is ready on the GPU, where it stays.
std::function<void()> resident_convolution(Driver& driver, const sparse::Operands& operands);

}  // namespace strop::gpu

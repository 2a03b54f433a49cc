#pragma once

#include "sparse/operands.h"

namespace strop::sparse {

void convolve_on_cpu(const Operands& operands, const Poll& poll);

}  // namespace strop::sparse

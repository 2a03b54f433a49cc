#pragma once

#include "measure/machine.h"

namespace strop {

// Each contender owns its memory on the GPU, and returns when its kernel has finished.
Ceiling cuda_read_bandwidth();
Ceiling cuda_fp32_peak();

/// Adds the GPU and its driver to a machine's record.
Report with_gpu(Report machine);

}  // namespace strop

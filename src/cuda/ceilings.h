#pragma once

#include "measure/machine.h"

namespace strop::cuda {

// Each contender owns its memory on the GPU, and returns when its kernel has finished.
Ceiling read_bandwidth(ThreadPool& pool);
Ceiling fp32_peak(ThreadPool& pool);

/// Adds the GPU and its driver to a machine's record.
void describe_gpu(Report& machine);

}  // namespace strop::cuda

#pragma once

#include "gpu/driver.h"
#include "measure/machine.h"

namespace strop::gpu {

// Each contender owns its memory on the GPU, and returns when its kernel has finished.
Ceiling read_bandwidth(Driver& driver);
Ceiling fp32_peak(Driver& driver);

/// Adds the GPU and its driver to a machine's record.
void describe_gpu(const Driver& driver, Report& machine);

}  // namespace strop::gpu

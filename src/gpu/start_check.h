#pragma once

#include "gpu/driver.h"

namespace strop::gpu {

/// Runs a tiny model on the GPU and on the CPU, because a faulty driver would otherwise give wrong text and no error.
/// Throws Error if they disagree.
void check_against_cpu(Driver& driver);

}  // namespace strop::gpu

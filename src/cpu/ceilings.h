#pragma once

#include "measure/machine.h"

namespace strop::cpu {

// The contenders refer to the pool.
Ceiling read_bandwidth(ThreadPool& pool);
Ceiling fp32_peak(ThreadPool& pool);
Ceiling int8_peak(ThreadPool& pool);

}  // namespace strop::cpu

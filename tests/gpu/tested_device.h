#pragma once

#include "gpu/driver.h"
#include "program/device_row.h"

namespace strop {

/// The one that STROP_TEST_DEVICE names, or else cuda.
const DeviceRow& tested_device();
/// Throws Error if it cannot be used, so that no test passes without it.
gpu::Driver& tested_driver();

}  // namespace strop

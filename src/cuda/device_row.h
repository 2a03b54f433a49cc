#pragma once

#include "program/device_row.h"

namespace strop::cuda {

extern const DeviceRow kDeviceRow;

}  // namespace strop::cuda

#pragma once

#include "program/device_row.h"

namespace strop::cpu {

extern const DeviceRow kDeviceRow;

}  // namespace strop::cpu

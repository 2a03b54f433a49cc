#pragma once

#include "program/device_row.h"

namespace strop::vulkan {

extern const DeviceRow kDeviceRow;

}  // namespace strop::vulkan

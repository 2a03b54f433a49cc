#pragma once

#include "gpu/driver.h"

namespace strop::vulkan {

/// As gpu::Api::open.
std::unique_ptr<gpu::Driver> open_driver();

}  // namespace strop::vulkan

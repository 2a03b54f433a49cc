#include "vulkan/device_row.h"

#include "gpu/device_row.h"
#include "vulkan/driver.h"

namespace strop::vulkan {
namespace {

constexpr gpu::Api kApi{
    .device = Device::kVulkan, .name = "vulkan", .tuning_file = "tuning-vulkan.json", .open = open_driver};

}  // namespace

constexpr DeviceRow kDeviceRow = gpu::device_row_of<kApi>();

}  // namespace strop::vulkan

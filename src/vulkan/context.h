#pragma once

#include "vulkan/memory.h"
#include "vulkan/pipelines.h"
#include "vulkan/timestamps.h"

namespace strop::vulkan {

/// All that the streams of a device share.
struct Context {
  LogicalDevice device;
  Pipelines pipelines{device};
  Timestamps timestamps{device};
  MemoryPool device_memory{device, MemoryUse::kDevice};
  MemoryPool transfer_memory{device, MemoryUse::kTransfers};
  MemoryPool argument_memory{device, MemoryUse::kArguments, pipelines.arguments_layout};
};

}  // namespace strop::vulkan

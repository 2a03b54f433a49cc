#pragma once

#include "vulkan/command_stream.h"

namespace strop::vulkan {

/// As gpu::Driver::copy. Ordinary host memory goes through a staging buffer, a piece at a time.
void queue_copy(Context& context, CommandStream& stream, const gpu::Copy& copy);

/// Of an address on the device.
BufferPlace device_place(const Context& context, const void* address);

}  // namespace strop::vulkan

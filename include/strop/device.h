#pragma once

#include <string_view>

namespace strop {

enum class Device { kCpu, kCuda, kVulkan };

/// Reads "cpu", "cuda", "vulkan" or "auto", which is the CPU. Throws Error for any other name.
Device parse_device(std::string_view name);

}  // namespace strop

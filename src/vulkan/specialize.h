#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace strop::vulkan {

/// Turns a module's specialisation constants into plain ones with these values, by id. Vulkan can be given the values
/// instead, but some versions of MoltenVK then size arrays by the defaults, and say nothing.
std::vector<std::uint32_t> specialize(std::span<const std::uint32_t> spirv, const std::map<std::uint32_t, int>& values);

}  // namespace strop::vulkan

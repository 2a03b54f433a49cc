#pragma once

#include <string>

#include "vulkan/loader.h"

namespace strop::vulkan {

/// What every shader keeps within.
constexpr int kMostThreads = 256;
constexpr int kMostSharedBytes = 32 << 10;

/// The features that the shaders need, as the chain of structs that Vulkan takes and fills.
class Features {
 public:
  Features();
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceFeatures2* chain() { return &core_; }

  struct Flag {
    const char* name;
    VkBool32* value;
  };
  std::vector<Flag> needed();

 private:
  VkPhysicalDeviceVulkan12Features of_1_2_{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features of_1_1_{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceFeatures2 core_{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
};

/// A physical device. Only the first three fields count if it lacks something.
struct Adapter {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  std::string lacks;  ///< what Strop needs and it does not have; empty if it can be used

  std::vector<VkExtensionProperties> extensions;
  std::string driver;  ///< its name and version
  std::uint64_t largest_buffer;
  std::uint32_t subgroup_size;  ///< only for reports
  std::uint32_t queue_family;
  std::uint32_t timestamp_bits;

  bool is_discrete() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU; }
  bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
};

/// The one that STROP_VULKAN_DEVICE names, or else the best. The Error's message is the reason why none can be used.
Adapter choose_adapter(const Instance& instance);

}  // namespace strop::vulkan

#include "vulkan/adapter.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/error.h"

namespace strop::vulkan {
namespace {

bool find_queue(const Functions& vk, Adapter& adapter) {
  const auto families = list_of<VkQueueFamilyProperties>(vk.GetPhysicalDeviceQueueFamilyProperties, adapter.handle);
  const auto family =
      std::ranges::find_if(families, [](const auto& each) { return (each.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (family == families.end()) return false;
  adapter.queue_family = family - families.begin();
  adapter.timestamp_bits = family->timestampValidBits;
  return true;
}

void read_properties(const Functions& vk, Adapter& adapter) {
  VkPhysicalDeviceMaintenance4PropertiesKHR buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR, .maxBufferSize = UINT32_MAX};
  VkPhysicalDeviceMaintenance3Properties allocations{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES,
      .pNext = has_extension(adapter.extensions, "VK_KHR_maintenance4") ? &buffers : nullptr};
  VkPhysicalDeviceDriverProperties driver{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES,
                                          .pNext = &allocations};
  VkPhysicalDeviceSubgroupProperties subgroups{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES,
                                               .pNext = &driver};
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &subgroups};
  vk.GetPhysicalDeviceProperties2(adapter.handle, &all);
  adapter.subgroup_size = subgroups.subgroupSize;
  adapter.driver = fmt::format("{} {}", +driver.driverName, +driver.driverInfo);
  // Some shader compilers keep an offset into a buffer in 32 bits.
  adapter.largest_buffer =
      std::min<std::uint64_t>({allocations.maxMemoryAllocationSize, buffers.maxBufferSize, UINT32_MAX});
}

Adapter examine(const Functions& vk, VkPhysicalDevice handle) {
  Adapter adapter{.handle = handle};
  vk.GetPhysicalDeviceProperties(handle, &adapter.properties);
  const auto need = [&](bool has, std::string_view what) {
    if (!has) adapter.lacks.append(adapter.lacks.empty() ? "" : ", ").append(what);
  };
  need(adapter.properties.apiVersion >= VK_API_VERSION_1_2, "Vulkan 1.2");
  if (!adapter.lacks.empty()) return adapter;

  adapter.extensions = list_of<VkExtensionProperties>(vk.EnumerateDeviceExtensionProperties, handle, nullptr);
  read_properties(vk, adapter);
  Features features;
  vk.GetPhysicalDeviceFeatures2(handle, features.chain());
  for (const Features::Flag& flag : features.needed())
    need(*flag.value == VK_TRUE, fmt::format("the feature {}", flag.name));
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  need(std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]) >= kMostThreads,
       fmt::format("workgroups of {} threads", kMostThreads));
  need(limits.maxComputeSharedMemorySize >= kMostSharedBytes,
       fmt::format("{} KiB of shared memory", kMostSharedBytes >> 10));
  need(find_queue(vk, adapter), "a queue that computes");
  return adapter;
}

// Lower is better. A GPU that cannot be used still comes before software, so that the user learns why.
int rank_of(const Adapter& adapter) {
  if (adapter.is_software()) return 4;
  if (!adapter.lacks.empty()) return 3;
  return adapter.is_discrete() ? 0 : adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 1 : 2;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string listing(const std::vector<Adapter>& adapters) {
  std::string text;
  for (std::size_t i = 0; i < adapters.size(); ++i)
    text += fmt::format("{}{} is {}", i == 0 ? "" : ", ", i, +adapters[i].properties.deviceName);
  return text;
}

// A number in the list, or else part of a name.
const Adapter& named_adapter(const std::vector<Adapter>& adapters, const std::string& wanted) {
  for (std::size_t i = 0; i < adapters.size(); ++i) {
    if (wanted == std::to_string(i)) return adapters[i];
  }
  const bool is_small_number = wanted.size() <= 2 && wanted.find_first_not_of("0123456789") == std::string::npos;
  for (const Adapter& adapter : adapters) {
    if (!is_small_number && lower_case(adapter.properties.deviceName).find(lower_case(wanted)) != std::string::npos)
      return adapter;
  }
  fail("STROP_VULKAN_DEVICE is \"{}\", which is neither the number of a device nor part of its name. Here {}", wanted,
       listing(adapters));
}

}  // namespace

Features::Features() {
  core_.pNext = &of_1_1_;
  of_1_1_.pNext = &of_1_2_;
}

std::vector<Features::Flag> Features::needed() {
  return {{"bufferDeviceAddress", &of_1_2_.bufferDeviceAddress},
          {"shaderInt64", &core_.features.shaderInt64},
          {"storageBuffer8BitAccess", &of_1_2_.storageBuffer8BitAccess},
          {"storageBuffer16BitAccess", &of_1_1_.storageBuffer16BitAccess},
          {"uniformBufferStandardLayout", &of_1_2_.uniformBufferStandardLayout}};
}

Adapter choose_adapter(const Instance& instance) {
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : list_of<VkPhysicalDevice>(instance.vk.EnumeratePhysicalDevices, instance.handle))
    adapters.push_back(examine(instance.vk, handle));
  if (adapters.empty()) fail("Vulkan's drivers find no GPU that this user may open");
  std::ranges::stable_sort(adapters, {}, rank_of);
  const char* wanted = std::getenv("STROP_VULKAN_DEVICE");
  const Adapter& chosen = wanted != nullptr && *wanted != '\0' ? named_adapter(adapters, wanted) : adapters.front();
  if (chosen.lacks.empty()) return chosen;
  const std::string others = adapters.size() == 1 ? "" : ". STROP_VULKAN_DEVICE chooses another: " + listing(adapters);
  fail("the {} lacks {}{}", +chosen.properties.deviceName, chosen.lacks, others);
}

}  // namespace strop::vulkan

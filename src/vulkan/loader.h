#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

// Vulkan's loader, which is opened at run time so that Strop starts without it.
namespace strop::vulkan {

// clang-format off
#define STROP_VULKAN_GLOBAL_FUNCTIONS(X) \
  X(CreateInstance) X(EnumerateInstanceExtensionProperties) X(EnumerateInstanceVersion)
#define STROP_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)
#define STROP_VULKAN_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) \
  X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) \
  X(CmdPushConstants) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) X(CreateFence) \
  X(CreatePipelineLayout) X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) \
  X(DestroyDescriptorPool) X(DestroyFence) X(DestroyShaderModule) X(EndCommandBuffer) X(FreeMemory) \
  X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetFenceStatus) X(GetQueryPoolResults) \
  X(MapMemory) X(QueueSubmit) X(QueueWaitIdle) X(ResetCommandPool) X(UpdateDescriptorSets) X(WaitForFences)
// clang-format on

/// Vulkan's functions, without the "vk" of their names.
struct Functions {
#define STROP_DECLARE(name) PFN_vk##name name = nullptr;
  STROP_DECLARE(GetInstanceProcAddr)
  STROP_VULKAN_GLOBAL_FUNCTIONS(STROP_DECLARE)
  STROP_VULKAN_INSTANCE_FUNCTIONS(STROP_DECLARE)
  STROP_VULKAN_DEVICE_FUNCTIONS(STROP_DECLARE)
#undef STROP_DECLARE
};

/// It lasts as long as the process.
struct Instance {
  VkInstance handle;
  Functions vk;  ///< without those of a device
};

/// The Error's message is the reason why there is no loader or no driver.
Instance open_instance();
void load_device_functions(Functions& vk, VkDevice device);

/// Throws Error unless the result is a success. `action` completes "Vulkan could not".
void check(VkResult result, std::string_view action);

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

/// Calls one of Vulkan's functions that first give a count and then a list.
template <class Item, class Function, class... Arguments>
std::vector<Item> list_of(Function function, Arguments... arguments) {
  std::uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  if (count != 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

}  // namespace strop::vulkan

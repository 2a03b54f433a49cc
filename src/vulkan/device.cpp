#include "vulkan/device.h"

#include "base/error.h"
#include "base/fork.h"

namespace strop::vulkan {

LogicalDevice::LogicalDevice() : forks_(count_forks()) {
  const Instance instance = open_instance();
  vk = instance.vk;
  adapter = choose_adapter(instance);

  std::vector<const char*> extensions;
  const auto enable_if_offered = [&](const char* name) {
    if (!has_extension(adapter.extensions, name)) return false;
    extensions.push_back(name);
    return true;
  };
  // A device that offers this demands it. What such a device may leave out concerns only drawing and events.
  enable_if_offered("VK_KHR_portability_subset");
  reports_budget = enable_if_offered("VK_EXT_memory_budget");
  Features features;
  for (const Features::Flag& flag : features.needed()) *flag.value = VK_TRUE;
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo request{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = features.chain(),
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue,
                                   .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
                                   .ppEnabledExtensionNames = extensions.data()};
  check(vk.CreateDevice(adapter.handle, &request, nullptr, &handle),
        fmt::format("open the {}", +adapter.properties.deviceName));
  load_device_functions(vk, handle);
  vk.GetDeviceQueue(handle, adapter.queue_family, 0, &queue_);
}

void LogicalDevice::require_usable() const {
  if (is_lost_) vulkan::check(VK_ERROR_DEVICE_LOST, "go on");
  if (count_forks() != forks_) {
    fail(
        "the Vulkan device was opened before this process was forked, and only its parent can use it. Start workers "
        "with multiprocessing's \"spawn\" method");
  }
}

void LogicalDevice::check(VkResult result, std::string_view action) const {
  if (result == VK_ERROR_DEVICE_LOST) {
    // Even on a lost device, what queued work uses may be freed only after a wait, and nobody waits again.
    const std::lock_guard lock(queue_mutex_);
    vk.QueueWaitIdle(queue_);
    is_lost_ = true;
  }
  vulkan::check(result, action);
}

std::shared_ptr<Fence> LogicalDevice::submit(std::span<const VkCommandBuffer> buffers) {
  require_usable();
  auto fence = std::make_shared<Fence>(handle, vk.DestroyFence);
  const VkFenceCreateInfo request{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  check(vk.CreateFence(handle, &request, nullptr, &fence->handle), "make a fence");
  const VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                .commandBufferCount = static_cast<std::uint32_t>(buffers.size()),
                                .pCommandBuffers = buffers.data()};
  std::unique_lock lock(queue_mutex_);
  const VkResult result = vk.QueueSubmit(queue_, 1, &submission, fence->handle);
  lock.unlock();
  check(result, "submit work");
  return fence;
}

bool LogicalDevice::has_signalled(const Fence& fence) const {
  const VkResult result = vk.GetFenceStatus(handle, fence.handle);
  check(result, "tell whether its work has ended");
  return result == VK_SUCCESS;
}

void LogicalDevice::wait_for(const Fence& fence) const {
  require_usable();
  VkResult result = VK_TIMEOUT;
  while (result == VK_TIMEOUT) result = vk.WaitForFences(handle, 1, &fence.handle, VK_TRUE, UINT64_MAX);
  check(result, "wait for its work");
}

}  // namespace strop::vulkan

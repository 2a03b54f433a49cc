#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "vulkan/adapter.h"

namespace strop::vulkan {

/// Owns one of a device's objects.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);
  Owned(VkDevice device, Destroy destroy) : device_(device), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy_(device_, handle, nullptr); }

  Handle handle = VK_NULL_HANDLE;

 private:
  VkDevice device_;
  Destroy destroy_;
};

/// Signals when a submission, and every one before it, has ended. It has to last until then.
using Fence = Owned<VkFence>;

/// The chosen adapter, opened with one queue. It lasts as long as the process, and threads may call it at once.
class LogicalDevice {
 public:
  LogicalDevice();

  /// Throws Error once the device has been lost, and in a forked child, which has none of the driver's threads.
  void require_usable() const;
  /// As vulkan::check, and remembers a loss: a lost device may go on to report successes.
  void check(VkResult result, std::string_view action) const;

  std::shared_ptr<Fence> submit(std::span<const VkCommandBuffer> buffers);
  bool has_signalled(const Fence& fence) const;
  void wait_for(const Fence& fence) const;

  Functions vk;
  Adapter adapter;
  VkDevice handle = VK_NULL_HANDLE;
  bool reports_budget = false;

 private:
  int forks_;
  mutable std::atomic<bool> is_lost_ = false;
  mutable std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

}  // namespace strop::vulkan

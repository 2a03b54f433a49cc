#pragma once

#include "vulkan/context.h"

namespace strop::vulkan {

using Grid = std::array<std::uint32_t, 3>;

/// A command buffer, with the arguments and the staged bytes that its commands read. Each command sees what all earlier
/// ones on the queue wrote, and the host sees it once a fence after the list has signalled.
class CommandList {
 public:
  explicit CommandList(Context& context);

  /// Forgets what it holds. None of it may be running.
  void begin(bool is_replayed);
  void end();

  /// For the dispatches that follow.
  void bind(const Kernel& kernel, std::span<const std::byte> arguments);
  /// If it `is_independent`, it may run beside the dispatch before it.
  void dispatch(const PushConstants& part, const Grid& groups, bool is_independent, double added_work);
  void copy(VkBuffer to, VkBuffer from, std::span<const VkBufferCopy> regions);
  void fill(const BufferPlace& place, std::uint32_t word, std::size_t bytes);
  void write_time(Timestamp timestamp);
  /// Host memory that lasts until the list begins again.
  const Allocation& stage(std::size_t bytes);
  void release_staged();

  VkCommandBuffer buffer() const { return buffer_; }
  /// As in Dispatch.
  double work() const { return work_; }
  std::size_t staged_bytes() const { return staged_bytes_; }

 private:
  void barrier(VkPipelineStageFlags stages, VkPipelineStageFlags later_stages, VkAccessFlags later_access);
  void wait_for_everything();

  Context& context_;
  const Functions& vk_;
  std::vector<Allocation> argument_pages_;
  std::vector<Allocation> staged_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
  std::size_t argument_bytes_ = 0;  ///< through all pages
  std::size_t staged_bytes_ = 0;
  double work_ = 0;
  bool follows_dispatch_ = false;
};

}  // namespace strop::vulkan

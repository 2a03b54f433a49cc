#include "vulkan/command_list.h"

#include <cstring>

#include "base/arithmetic.h"

namespace strop::vulkan {
namespace {

constexpr std::size_t kArgumentPageBytes = 16 << 10;
constexpr VkFlags kShaderStage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkFlags kBothStages = kShaderStage | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkFlags kShaderAccess = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;

}  // namespace

// A pool of its own lets any thread free the list.
CommandList::CommandList(Context& context)
    : context_(context), vk_(context.device.vk), pool_(context.device.handle, vk_.DestroyCommandPool) {
  const LogicalDevice& device = context.device;
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = device.adapter.queue_family};
  device.check(vk_.CreateCommandPool(device.handle, &pool, nullptr, &pool_.handle), "make a command buffer");
  const VkCommandBufferAllocateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_.handle, .commandBufferCount = 1};
  device.check(vk_.AllocateCommandBuffers(device.handle, &request, &buffer_), "make a command buffer");
}

void CommandList::begin(bool is_replayed) {
  const LogicalDevice& device = context_.device;
  device.check(vk_.ResetCommandPool(device.handle, pool_.handle, 0), "record commands");
  release_staged();
  argument_bytes_ = 0;
  work_ = 0;
  follows_dispatch_ = false;
  const VkFlags usage =
      is_replayed ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
  const VkCommandBufferBeginInfo request{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage};
  device.check(vk_.BeginCommandBuffer(buffer_, &request), "record commands");
}

void CommandList::end() {
  barrier(kBothStages, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  context_.device.check(vk_.EndCommandBuffer(buffer_), "record commands");
}

void CommandList::barrier(VkPipelineStageFlags stages, VkPipelineStageFlags later_stages, VkAccessFlags later_access) {
  const VkFlags copies_write = stages == kBothStages ? VkFlags{VK_ACCESS_TRANSFER_WRITE_BIT} : 0;
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | copies_write,
                               .dstAccessMask = later_access};
  vk_.CmdPipelineBarrier(buffer_, stages, later_stages, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

void CommandList::wait_for_everything() {
  barrier(kBothStages, kBothStages, kShaderAccess | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT);
  follows_dispatch_ = false;
}

void CommandList::bind(const Kernel& kernel, std::span<const std::byte> arguments) {
  vk_.CmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, context_.pipelines.find(kernel));
  // The descriptor's whole window has to lie within the page.
  if (argument_bytes_ % kArgumentPageBytes + kMostArgumentBytes > kArgumentPageBytes)
    argument_bytes_ = round_up(argument_bytes_, kArgumentPageBytes);
  const std::size_t index = argument_bytes_ / kArgumentPageBytes, within = argument_bytes_ % kArgumentPageBytes;
  if (index == argument_pages_.size()) argument_pages_.emplace_back(context_.argument_memory, kArgumentPageBytes);
  const Allocation& page = argument_pages_[index];
  std::memcpy(page.data() + within, arguments.data(), arguments.size());
  argument_bytes_ += round_up(arguments.size(), kAlignment);
  const auto offset = static_cast<std::uint32_t>(page.place().offset + within);
  vk_.CmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, context_.pipelines.layout, 0, 1,
                            &page.place().descriptors, 1, &offset);
}

void CommandList::dispatch(const PushConstants& part, const Grid& groups, bool is_independent, double added_work) {
  if (!follows_dispatch_) {
    wait_for_everything();
  } else if (!is_independent) {
    // Naming copies too would make some drivers flush more caches.
    barrier(kShaderStage, kShaderStage, kShaderAccess);
  }
  vk_.CmdPushConstants(buffer_, context_.pipelines.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof part, &part);
  vk_.CmdDispatch(buffer_, groups[0], groups[1], groups[2]);
  follows_dispatch_ = true;
  work_ += added_work;
}

void CommandList::copy(VkBuffer to, VkBuffer from, std::span<const VkBufferCopy> regions) {
  wait_for_everything();
  vk_.CmdCopyBuffer(buffer_, from, to, regions.size(), regions.data());
}

void CommandList::fill(const BufferPlace& place, std::uint32_t word, std::size_t bytes) {
  wait_for_everything();
  vk_.CmdFillBuffer(buffer_, place.buffer, place.offset, bytes, word);
}

void CommandList::write_time(Timestamp timestamp) {
  vk_.CmdResetQueryPool(buffer_, timestamp.pool, timestamp.index, 1);
  vk_.CmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamp.pool, timestamp.index);
}

const Allocation& CommandList::stage(std::size_t bytes) {
  staged_bytes_ += bytes;
  return staged_.emplace_back(context_.transfer_memory, bytes);
}

void CommandList::release_staged() {
  staged_.clear();
  staged_bytes_ = 0;
}

}  // namespace strop::vulkan

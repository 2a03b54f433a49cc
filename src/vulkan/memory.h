#pragma once

#include <map>
#include <optional>

#include "vulkan/device.h"

namespace strop::vulkan {

/// No shader's arguments are larger.
constexpr std::size_t kMostArgumentBytes = 2048;
/// Of every allocation. Vulkan lets no device ask more of a uniform buffer's offset.
constexpr std::size_t kAlignment = 256;

enum class MemoryUse {
  kDevice,     ///< known by its address on the device
  kTransfers,  ///< the host's, and known by its address there, like the next
  kArguments,  ///< a uniform buffer, as near to the shaders as the host can write
};

/// A place in memory, as commands name it.
struct BufferPlace {
  VkBuffer buffer;
  VkDeviceSize offset;
  VkDeviceAddress address;
  VkDescriptorSet descriptors;  ///< of arguments, which take the offset as their dynamic one
};

/// Memory of one use, cut from a few large buffers, because a device may allow only 4,096 allocations. Threads may call
/// it at once.
class MemoryPool {
 public:
  /// `arguments_layout` is needed only for MemoryUse::kArguments.
  MemoryPool(LogicalDevice& device, MemoryUse use, VkDescriptorSetLayout arguments_layout = VK_NULL_HANDLE);
  ~MemoryPool();

  /// Null if the memory has run out.
  std::byte* allocate(std::size_t bytes);
  void release(void* data);
  /// Nothing if the address is not in this pool.
  std::optional<BufferPlace> find(const void* data) const;

  std::size_t total_bytes() const;
  std::size_t free_bytes() const;

 private:
  struct Block;
  using Blocks = std::map<std::uintptr_t, std::unique_ptr<Block>>;
  struct Heap {
    std::uint32_t index;
    std::size_t size;
    std::size_t taken = 0;
    std::vector<std::uint32_t> types;  ///< the best first
  };

  Blocks::const_iterator block_at(const void* data) const;
  Block* add_block(std::size_t bytes);
  bool bind_memory(Block& block);
  void describe_as_arguments(Block& block) const;

  LogicalDevice& device_;
  MemoryUse use_;
  VkDescriptorSetLayout arguments_layout_;
  mutable std::mutex mutex_;
  std::vector<Heap> heaps_;  ///< the best first
  Blocks blocks_;
};

/// Memory that the back end needs for itself.
class Allocation {
 public:
  /// Throws Error if the memory has run out.
  Allocation(MemoryPool& pool, std::size_t bytes);

  std::byte* data() const { return data_.get(); }
  const BufferPlace& place() const { return place_; }

 private:
  struct Release {
    MemoryPool* pool;
    void operator()(std::byte* data) const { pool->release(data); }
  };
  std::unique_ptr<std::byte, Release> data_;
  BufferPlace place_;
};

}  // namespace strop::vulkan

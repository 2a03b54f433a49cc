#include "vulkan/memory.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace strop::vulkan {
namespace {

constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkFlags kMappable = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

std::size_t usual_block_bytes(MemoryUse use) {
  return (use == MemoryUse::kDevice ? 64U : use == MemoryUse::kTransfers ? 32U : 2U) << 20;
}

// Lower is better; nothing if the type will not do.
std::optional<int> rank_of_type(VkFlags flags, MemoryUse use, const Adapter& adapter) {
  if ((flags & ~(kLocal | kMappable | kCached)) != 0) return std::nullopt;
  const bool is_local = (flags & kLocal) != 0;
  const bool is_mappable = (flags & kMappable) == kMappable;
  const bool is_cached = (flags & kCached) != 0;
  if (use == MemoryUse::kDevice) {
    // An integrated GPU may have only a little memory set aside, and reads the rest just as fast.
    if (!is_local && adapter.is_discrete()) return std::nullopt;
    return (is_local ? 0 : 4) + (is_mappable ? 2 : 0) + (is_cached ? 1 : 0);
  }
  if (!is_mappable) return std::nullopt;
  if (use == MemoryUse::kArguments) return is_local ? 0 : 1;
  return (is_cached ? 0 : 2) + (is_local ? 1 : 0);
}

}  // namespace

struct MemoryPool::Block {
  explicit Block(const LogicalDevice& device)
      : memory(device.handle, device.vk.FreeMemory),
        buffer(device.handle, device.vk.DestroyBuffer),
        descriptor_pool(device.handle, device.vk.DestroyDescriptorPool) {}

  std::byte* take(std::size_t wanted) {
    const auto gap = std::ranges::find_if(gaps, [&](const auto& each) { return each.second >= wanted; });
    if (gap == gaps.end()) return nullptr;
    const auto [offset, size] = *gap;
    gaps.erase(gap);
    if (size > wanted) gaps.emplace(offset + wanted, size - wanted);
    allocations.emplace(offset, wanted);
    bytes_in_use += wanted;
    return reinterpret_cast<std::byte*>(start + offset);
  }

  void give_back(std::size_t offset) {
    std::size_t size = allocations.extract(offset).mapped();
    bytes_in_use -= size;
    if (const auto next = gaps.extract(offset + size)) size += next.mapped();
    const auto gap = gaps.emplace(offset, size).first;
    if (gap == gaps.begin() || std::prev(gap)->first + std::prev(gap)->second != offset) return;
    std::prev(gap)->second += size;
    gaps.erase(gap);
  }

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Owned<VkDescriptorPool> descriptor_pool;
  VkDescriptorSet descriptors = VK_NULL_HANDLE;
  Heap* heap = nullptr;
  VkDeviceAddress address = 0;
  std::uintptr_t start = 0;  ///< by which the pool knows it
  std::size_t bytes = 0;     ///< without the room that aligning its start may take
  std::size_t bytes_in_use = 0;
  std::map<std::size_t, std::size_t> gaps;  ///< offset to size, like the next
  std::map<std::size_t, std::size_t> allocations;
};

MemoryPool::MemoryPool(LogicalDevice& device, MemoryUse use, VkDescriptorSetLayout arguments_layout)
    : device_(device), use_(use), arguments_layout_(arguments_layout) {
  VkPhysicalDeviceMemoryProperties2 answer{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  device.vk.GetPhysicalDeviceMemoryProperties2(device.adapter.handle, &answer);
  const VkPhysicalDeviceMemoryProperties& all = answer.memoryProperties;
  std::multimap<int, std::uint32_t> types;
  for (std::uint32_t type = 0; type < all.memoryTypeCount; ++type) {
    if (const auto rank = rank_of_type(all.memoryTypes[type].propertyFlags, use, device.adapter))
      types.emplace(*rank, type);
  }
  for (const auto& [rank, type] : types) {
    const std::uint32_t index = all.memoryTypes[type].heapIndex;
    auto heap = std::ranges::find(heaps_, index, &Heap::index);
    if (heap == heaps_.end()) heap = heaps_.insert(heap, {.index = index, .size = all.memoryHeaps[index].size});
    heap->types.push_back(type);
  }
}

MemoryPool::~MemoryPool() = default;

// Some drivers give more than a heap holds and fail later, so the pool keeps count itself.
bool MemoryPool::bind_memory(Block& block) {
  const Functions& vk = device_.vk;
  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(device_.handle, block.buffer.handle, &needs);
  const VkMemoryAllocateFlagsInfo addressable{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                              .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  for (Heap& heap : heaps_) {
    const auto type =
        std::ranges::find_if(heap.types, [&](std::uint32_t each) { return (needs.memoryTypeBits >> each & 1) != 0; });
    if (type == heap.types.end() || heap.taken + needs.size > heap.size) continue;
    const VkMemoryAllocateInfo request{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       .pNext = use_ == MemoryUse::kArguments ? nullptr : &addressable,
                                       .allocationSize = needs.size,
                                       .memoryTypeIndex = *type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    const VkResult result = vk.AllocateMemory(device_.handle, &request, nullptr, &memory);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS)
      continue;
    device_.check(result, "allocate memory");
    block.memory.handle = memory;
    block.heap = &heap;
    device_.check(vk.BindBufferMemory(device_.handle, block.buffer.handle, memory, 0), "bind memory");
    return true;
  }
  return false;
}

void MemoryPool::describe_as_arguments(Block& block) const {
  const Functions& vk = device_.vk;
  const VkDescriptorPoolSize size{.type = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, .descriptorCount = 1};
  const VkDescriptorPoolCreateInfo pool{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size};
  device_.check(vk.CreateDescriptorPool(device_.handle, &pool, nullptr, &block.descriptor_pool.handle),
                "make descriptors");
  const VkDescriptorSetAllocateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = block.descriptor_pool.handle,
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &arguments_layout_};
  device_.check(vk.AllocateDescriptorSets(device_.handle, &set, &block.descriptors), "make descriptors");
  const VkDescriptorBufferInfo window{.buffer = block.buffer.handle, .offset = 0, .range = kMostArgumentBytes};
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = block.descriptors,
                                   .descriptorCount = 1,
                                   .descriptorType = size.type,
                                   .pBufferInfo = &window};
  vk.UpdateDescriptorSets(device_.handle, 1, &write, 0, nullptr);
}

MemoryPool::Block* MemoryPool::add_block(std::size_t bytes) {
  const Functions& vk = device_.vk;
  const bool holds_arguments = use_ == MemoryUse::kArguments;
  auto block = std::make_unique<Block>(device_);
  constexpr VkFlags kDataUsage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  const VkBufferCreateInfo request{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = bytes + kAlignment,
                                   .usage = holds_arguments ? VkFlags{VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT} : kDataUsage};
  const VkResult result = vk.CreateBuffer(device_.handle, &request, nullptr, &block->buffer.handle);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) return nullptr;
  device_.check(result, "make a buffer");
  if (!bind_memory(*block)) return nullptr;

  if (holds_arguments) {
    describe_as_arguments(*block);
  } else {
    const VkBufferDeviceAddressInfo question{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                             .buffer = block->buffer.handle};
    block->address = vk.GetBufferDeviceAddress(device_.handle, &question);
  }
  block->start = block->address;
  if (use_ != MemoryUse::kDevice) {
    void* mapped = nullptr;
    device_.check(vk.MapMemory(device_.handle, block->memory.handle, 0, VK_WHOLE_SIZE, 0, &mapped), "map memory");
    block->start = reinterpret_cast<std::uintptr_t>(mapped);
  }
  // Arguments are aligned within their buffer, and the rest by their addresses.
  block->gaps.emplace(holds_arguments ? 0 : round_up(block->start, kAlignment) - block->start, bytes);
  block->bytes = bytes;
  block->heap->taken += bytes;
  const std::uintptr_t start = block->start;
  return blocks_.emplace(start, std::move(block)).first->second.get();
}

std::byte* MemoryPool::allocate(std::size_t bytes) {
  device_.require_usable();
  bytes = round_up(bytes, kAlignment);
  const std::lock_guard lock(mutex_);
  for (const auto& [start, block] : blocks_) {
    if (block->bytes - block->bytes_in_use < bytes) continue;
    if (std::byte* data = block->take(bytes)) return data;
  }
  const std::size_t usual = usual_block_bytes(use_);
  Block* block = bytes <= usual / 2 ? add_block(usual) : nullptr;
  if (block == nullptr) block = add_block(bytes);
  return block != nullptr ? block->take(bytes) : nullptr;
}

MemoryPool::Blocks::const_iterator MemoryPool::block_at(const void* data) const {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  auto block = blocks_.upper_bound(address);
  if (block == blocks_.begin()) return blocks_.end();
  --block;
  return address - block->first < block->second->bytes + kAlignment ? block : blocks_.end();
}

void MemoryPool::release(void* data) {
  const std::lock_guard lock(mutex_);
  const auto found = block_at(data);
  Block& block = *found->second;
  block.give_back(reinterpret_cast<std::uintptr_t>(data) - block.start);
  if (block.bytes_in_use != 0) return;
  // One empty block stays, so that a step which takes and frees a little does not go to the driver each time.
  const auto is_empty = [](const auto& each) { return each.second->bytes_in_use == 0; };
  if (block.bytes == usual_block_bytes(use_) && std::ranges::count_if(blocks_, is_empty) == 1) return;
  block.heap->taken -= block.bytes;
  blocks_.erase(found);
}

std::optional<BufferPlace> MemoryPool::find(const void* data) const {
  const std::lock_guard lock(mutex_);
  const auto found = block_at(data);
  if (found == blocks_.end()) return std::nullopt;
  const Block& block = *found->second;
  const VkDeviceSize offset = reinterpret_cast<std::uintptr_t>(data) - block.start;
  return BufferPlace{.buffer = block.buffer.handle,
                     .offset = offset,
                     .address = block.address + offset,
                     .descriptors = block.descriptors};
}

std::size_t MemoryPool::total_bytes() const {
  std::size_t total = 0;
  for (const Heap& heap : heaps_) total += heap.size;
  return total;
}

// Only the budget knows of other programs.
std::size_t MemoryPool::free_bytes() const {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{.sType =
                                                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 answer{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                           .pNext = &budget};
  if (device_.reports_budget) device_.vk.GetPhysicalDeviceMemoryProperties2(device_.adapter.handle, &answer);
  const std::lock_guard lock(mutex_);
  std::size_t total = 0;
  for (const Heap& heap : heaps_) {
    const std::size_t allowed = budget.heapBudget[heap.index];
    const std::size_t left = allowed - std::min<std::size_t>(allowed, budget.heapUsage[heap.index]);
    total += device_.reports_budget ? std::min(left, heap.size - heap.taken) : heap.size - heap.taken;
  }
  for (const auto& [start, block] : blocks_) total += block->bytes - block->bytes_in_use;
  return total;
}

Allocation::Allocation(MemoryPool& pool, std::size_t bytes) : data_(pool.allocate(bytes), {&pool}) {
  if (!data_)
    fail("out of memory: Vulkan has no {} KiB left that both the host and the GPU can reach", ceil_div(bytes, 1024));
  place_ = *pool.find(data());
}

}  // namespace strop::vulkan

#include "vulkan/copies.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace strop::vulkan {
namespace {

constexpr std::size_t kPieceBytes = 8 << 20;

// The bytes from `first` on, counted through all rows, with offsets from the starts of both sides.
std::vector<VkBufferCopy> regions_of(const gpu::Copy& copy, std::size_t first, std::size_t bytes) {
  std::vector<VkBufferCopy> regions;
  for (const std::size_t end = first + bytes; first < end; first += regions.back().size) {
    const std::size_t row = first / copy.bytes, within = first % copy.bytes;
    regions.push_back({.srcOffset = row * copy.from_stride + within,
                       .dstOffset = row * copy.to_stride + within,
                       .size = std::min(copy.bytes - within, end - first)});
  }
  return regions;
}

void upload_piece(CommandStream& stream, const BufferPlace& to, const void* from, std::vector<VkBufferCopy> regions,
                  std::size_t bytes) {
  const Allocation& staging = stream.stage(bytes);
  std::size_t used = 0;
  for (VkBufferCopy& region : regions) {
    std::memcpy(staging.data() + used, static_cast<const std::byte*>(from) + region.srcOffset, region.size);
    region.srcOffset = staging.place().offset + used;
    region.dstOffset += to.offset;
    used += region.size;
  }
  stream.copy(to.buffer, staging.place().buffer, regions);
}

void download_piece(CommandStream& stream, void* to, const BufferPlace& from, const std::vector<VkBufferCopy>& regions,
                    const Allocation& staging) {
  std::vector<VkBufferCopy> staged = regions;
  std::size_t used = 0;
  for (VkBufferCopy& region : staged) {
    region.srcOffset += from.offset;
    region.dstOffset = staging.place().offset + used;
    used += region.size;
  }
  stream.copy(staging.place().buffer, from.buffer, staged);
  stream.synchronize();
  used = 0;
  for (const VkBufferCopy& region : regions) {
    std::memcpy(static_cast<std::byte*>(to) + region.dstOffset, staging.data() + used, region.size);
    used += region.size;
  }
}

}  // namespace

BufferPlace device_place(const Context& context, const void* address) {
  const std::optional<BufferPlace> place = context.device_memory.find(address);
  if (!place) throw std::logic_error("an address is not in the Vulkan device's memory");
  return *place;
}

void queue_copy(Context& context, CommandStream& stream, const gpu::Copy& copy) {
  const auto place_of = [&](const void* address, bool is_on_host) {
    return is_on_host ? context.transfer_memory.find(address) : device_place(context, address);
  };
  const std::optional<BufferPlace> to = place_of(copy.to, copy.direction == gpu::Direction::kToHost);
  const std::optional<BufferPlace> from = place_of(copy.from, copy.direction == gpu::Direction::kToDevice);
  const std::size_t total = copy.rows * copy.bytes;
  if (to && from) {
    std::vector<VkBufferCopy> regions = regions_of(copy, 0, total);
    for (VkBufferCopy& region : regions) {
      region.srcOffset += from->offset;
      region.dstOffset += to->offset;
    }
    return stream.copy(to->buffer, from->buffer, regions);
  }
  for (std::size_t first = 0; first < total; first += kPieceBytes) {
    const std::size_t bytes = std::min(kPieceBytes, total - first);
    if (to) {
      upload_piece(stream, *to, copy.from, regions_of(copy, first, bytes), bytes);
    } else {
      download_piece(stream, copy.to, *from, regions_of(copy, first, bytes),
                     Allocation(context.transfer_memory, bytes));
    }
  }
}

}  // namespace strop::vulkan

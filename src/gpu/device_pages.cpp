#include "gpu/device_pages.h"

#include <algorithm>

#include "program/backend.h"

namespace strop::gpu {

std::byte* DevicePages::cut(std::size_t bytes) {
  if (slabs_.empty() || used_ + bytes > slabs_.back().size()) {
    // Slabs double the pool up to this size, so a short text takes little.
    const std::size_t largest = std::min<std::size_t>(64U << 20, stream_.driver().info().largest_allocation);
    const std::size_t pages = std::max<std::size_t>(std::min(all_bytes_, largest) / bytes, 1);
    try {
      slabs_.emplace_back(stream_.driver(), pages * bytes, "the KV cache");
    } catch (const Error& error) {
      throw CacheFull(error.what());
    }
    stream_.fill(slabs_.back().data(), 0, slabs_.back().size());
    all_bytes_ += slabs_.back().size();
    used_ = 0;
  }
  used_ += bytes;
  return slabs_.back().data() + used_ - bytes;
}

}  // namespace strop::gpu

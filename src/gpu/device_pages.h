#pragma once

#include <vector>

#include "gpu/runtime.h"
#include "program/pages.h"

namespace strop::gpu {

/// Cuts pages from slabs of the GPU's memory, because allocating is slow. All work on them is on one stream, so a page
/// that has been returned needs no wait before it is used again.
class DevicePages final : public PagePool {
 public:
  explicit DevicePages(Stream& stream) : stream_(stream) {}

 private:
  std::byte* cut(std::size_t bytes) override;

  Stream& stream_;
  std::vector<DeviceMemory> slabs_;
  std::size_t used_ = 0;       ///< of the last slab
  std::size_t all_bytes_ = 0;  ///< of all slabs
};

}  // namespace strop::gpu

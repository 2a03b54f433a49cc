#include "cpu/host_pages.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/free_memory.h"
#include "program/backend.h"

namespace strop::cpu {

// Kernels read whole panels, unwritten lanes included; zeros keep slow subnormals out of them. In a virtual machine the
// first touch of a huge page takes milliseconds, so the threads take one each.
void HostPages::zero_ahead() {
  constexpr int kMostAtOnce = 4;
  const Buffer& slab = slabs_.back();
  const std::size_t end = std::min(round_up(used_, kHugePage * std::min(threads_.size(), kMostAtOnce)), slab.size());
  threads_.for_each(ceil_div(end - zeroed_, kHugePage), [&](std::size_t index, int /*thread*/) {
    const std::size_t first = zeroed_ + index * kHugePage;
    std::memset(slab.data() + first, 0, std::min(kHugePage, end - first));
  });
  zeroed_ = end;
}

std::byte* HostPages::cut(std::size_t bytes) {
  if (slabs_.empty() || used_ + bytes > slabs_.back().size()) {
    const std::size_t size = std::max(bytes, kSlabBytes);
    try {
      // The first slab is mostly left untouched, and loading a model allows for it.
      if (!slabs_.empty()) require_free_memory(size, "the KV cache", "Use a shorter text, or the KV format q8 or q4");
      slabs_.emplace_back(size);
    } catch (const Error& error) {
      throw CacheFull(error.what());
    }
    used_ = zeroed_ = 0;
  }
  std::byte* page = slabs_.back().data() + used_;
  used_ += bytes;
  if (used_ > zeroed_) zero_ahead();
  return page;
}

}  // namespace strop::cpu

#include "cpu/page_pool.h"

#include <algorithm>
#include <cstring>

#include "base/free_memory.h"
#include "program/backend.h"

namespace strop::cpu {

std::byte* PagePool::cut(std::size_t bytes) {
  if (slabs_.empty() || used_ + bytes > slabs_.back().size()) {
    const std::size_t size = std::max(bytes, kSlabBytes);
    try {
      // The first slab is mostly left untouched, and loading a model allows for it.
      if (!slabs_.empty()) require_free_memory(size, "the KV cache", "Use a shorter text, or the KV format q8 or q4");
      slabs_.emplace_back(size);
    } catch (const Error& error) {
      throw CacheFull(error.what());
    }
    used_ = 0;
  }
  std::byte* page = slabs_.back().data() + used_;
  used_ += bytes;
  // Kernels read whole panels, unwritten lanes included; zeros keep slow subnormals out of them.
  std::memset(page, 0, bytes);
  return page;
}

PagePool::Page PagePool::take(std::size_t bytes) {
  std::vector<std::byte*>& returned = returned_[bytes];
  if (returned.empty()) returned.push_back(cut(bytes));
  std::byte* page = returned.back();
  returned.pop_back();
  in_use_ += bytes;
  return {page, [this, &returned, bytes](std::byte* unused) {
            in_use_ -= bytes;
            returned.push_back(unused);
          }};
}

}  // namespace strop::cpu

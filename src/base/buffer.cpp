#include "base/buffer.h"

#include <sys/mman.h>

#include "base/error.h"

namespace strop {

Buffer::Buffer(std::size_t size) : size_(size) {
  void* memory = nullptr;
  if (::posix_memalign(&memory, size >= kHugePage ? kHugePage : kCacheLine, size) != 0) {
    fail("out of memory: {} MB could not be allocated. Free some memory, or use smaller weights (q8 or q4)",
         size / 1000000 + 1);
  }
  data_.reset(static_cast<std::byte*>(memory));
#ifdef MADV_HUGEPAGE
  // Hardware prefetch stops at a page's end, and first touches cost a fault a page.
  if (size >= kHugePage) ::madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace strop

#include "store/block_pool.h"

#include <algorithm>
#include <utility>

namespace strop::store {
namespace {

constexpr std::size_t kSmallestPooled = 128U << 10;
constexpr std::size_t kMostSpareBytes = 512U << 20;

}  // namespace

std::shared_ptr<std::byte> BlockPool::take(std::size_t bytes) {
  const auto block = std::make_shared<Buffer>();
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && bytes >= kSmallestPooled) {
    const auto found = std::find_if(spare_.begin(), spare_.end(), [&](const Buffer& b) { return b.size() == bytes; });
    if (found != spare_.end()) {
      *block = std::move(*found);
      spare_.erase(found);
    } else {
      spare_.clear();  // so the pool never raises the peak of memory
    }
  }
  block->reserve(std::max<std::size_t>(bytes, 1));
  return {block->data(), [block, pool = weak_from_this()](std::byte*) {
            if (const auto alive = pool.lock()) alive->give_back(std::move(*block));
          }};
}

void BlockPool::give_back(Buffer block) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || block.size() < kSmallestPooled) return;
  std::size_t total = block.size();
  for (const Buffer& spare : spare_) total += spare.size();
  if (total <= kMostSpareBytes) spare_.push_back(std::move(block));
}

}  // namespace strop::store

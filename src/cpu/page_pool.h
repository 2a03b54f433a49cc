#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"

namespace strop::cpu {

/// Cuts the pages of all of a model's caches from a few large buffers, so that they lie in huge pages.
/// Little more than what has been handed out becomes resident. Not thread-safe.
class PagePool {
 public:
  static constexpr std::size_t kSlabBytes = 64U << 20;

  /// It returns to the pool when its last copy goes, which must be before the pool does.
  using Page = std::shared_ptr<std::byte>;

  /// `threads` share the first touch of new memory, and must outlive the pool.
  explicit PagePool(ThreadPool& threads) : threads_(threads) {}

  /// It holds zeros, or what an earlier owner wrote. `bytes` is a multiple of a cache line. Throws CacheFull.
  Page take(std::size_t bytes);
  std::size_t bytes_in_use() const { return in_use_; }

 private:
  std::byte* cut(std::size_t bytes);

  void zero_ahead();

  ThreadPool& threads_;
  std::vector<Buffer> slabs_;
  std::size_t used_ = 0;                                     ///< of the last slab
  std::size_t zeroed_ = 0;                                   ///< likewise
  std::map<std::size_t, std::vector<std::byte*>> returned_;  ///< by size
  std::size_t in_use_ = 0;
};

}  // namespace strop::cpu

#pragma once

#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "program/pages.h"

namespace strop::cpu {

/// Cuts pages from a few large buffers, so that they lie in huge pages. Little more than what has been handed out
/// becomes resident.
class HostPages final : public PagePool {
 public:
  static constexpr std::size_t kSlabBytes = 64U << 20;

  /// `threads` share the first touch of new memory, and must outlive the pool.
  explicit HostPages(ThreadPool& threads) : threads_(threads) {}

 private:
  std::byte* cut(std::size_t bytes) override;
  void zero_ahead();

  ThreadPool& threads_;
  std::vector<Buffer> slabs_;
  std::size_t used_ = 0;    ///< of the last slab
  std::size_t zeroed_ = 0;  ///< likewise
};

}  // namespace strop::cpu

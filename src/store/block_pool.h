#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/buffer.h"

namespace strop::store {

/// Hands out memory for results and takes it back. Faulting in fresh pages costs more than reading rows into them.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  /// The block may outlive the pool.
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  void give_back(Buffer block);

  std::mutex mutex_;  // only ever tried: after a fork, its holder may not exist
  std::vector<Buffer> spare_;
};

}  // namespace strop::store

#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "store/shard.h"

namespace strop::store {

/// The rows' checksums of the shards that are read out of order, which spares a second system call for each row.
/// It takes 4 bytes a row, up to 1/256 of RAM. There is no lock, so it survives a fork.
class ChecksumCache {
 public:
  using Table = std::vector<RowChecksum>;

  ChecksumCache(std::size_t shards, std::size_t columns);
  ChecksumCache(const ChecksumCache&) = delete;
  ChecksumCache& operator=(const ChecksumCache&) = delete;
  ~ChecksumCache();

  const Table* find(std::size_t shard, std::size_t column) const;
  bool has_room(std::size_t rows) const;
  /// Returns the table that is kept, which may be another thread's.
  const Table* keep(std::size_t shard, std::size_t column, Table table);

 private:
  std::size_t columns_;
  std::atomic<std::int64_t> room_;
  std::vector<std::atomic<const Table*>> tables_;  // empty if even the pointers would take too much
};

}  // namespace strop::store

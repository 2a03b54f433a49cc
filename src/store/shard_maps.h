#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/mapped_file.h"
#include "store/file.h"

namespace strop::store {

/// Maps of the shards, for a store that fits in memory and is read again and again. Copying from a map is twice as fast
/// as pread, but only once its pages have been faulted in, and from then on they count as resident memory.
class ShardMaps {
 public:
  ShardMaps(std::size_t shards, std::uint64_t store_bytes, std::uint64_t rows_before_mapping, std::size_t columns);
  ShardMaps(const ShardMaps&) = delete;
  ShardMaps& operator=(const ShardMaps&) = delete;
  ~ShardMaps();

  /// Counts a read, and says whether it should use maps: only after `rows_before_mapping` of the column's rows.
  bool worthwhile(std::size_t column, std::size_t rows);
  /// Null if the shard cannot be mapped, does not have that size, or has changed since it was first mapped.
  const MappedFile* map(std::size_t shard, const File& file, std::uint64_t size);

 private:
  std::uint64_t rows_before_mapping_;
  std::vector<std::atomic<std::uint64_t>> rows_read_;
  std::vector<std::atomic<const MappedFile*>> maps_;  // empty if the store is too large; no lock, so it survives a fork
};

}  // namespace strop::store

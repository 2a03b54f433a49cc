#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/mapped_file.h"
#include "store/file.h"
#include "store/manifest.h"

namespace strop::store {

/// Maps of the shards. Copying from a map is twice as fast as pread, but the pages that it touches count as resident
/// memory. Releasing them after each read would cost more than pread does, so a store is mapped whole or not at all.
class ShardMaps {
 public:
  /// The size of all the stores that a process maps during their first pass.
  static constexpr std::uint64_t kFirstPassBytes = 1U << 30;

  /// `resident` is as for a Reader.
  ShardMaps(const Manifest& manifest, const ShardFormat& format, std::optional<bool> resident);
  ShardMaps(const ShardMaps&) = delete;
  ShardMaps& operator=(const ShardMaps&) = delete;
  ~ShardMaps();

  /// Counts a read, and says whether it should use maps.
  bool worthwhile(std::size_t column, std::size_t rows, bool is_shuffled);
  /// Says that a read had to wait for the disk. The rest of the first pass then maps nothing: it would find some rows
  /// cached beside those that it has read, and wait for each of the others in turn.
  void note_cold() { is_cold_ = true; }
  /// Null if the shard cannot be mapped, does not have that size, or has changed since it was first mapped.
  const MappedFile* map(std::size_t shard, const File& file, std::uint64_t size);

 private:
  bool claim_first_pass();

  std::uint64_t store_bytes_;
  std::uint64_t first_pass_rows_;
  std::atomic<bool> has_claim_ = false;
  std::atomic<bool> is_cold_ = false;
  std::vector<std::atomic<std::uint64_t>> rows_read_;
  std::vector<std::atomic<const MappedFile*>> maps_;  // empty if none may be made; no lock, so it survives a fork
};

}  // namespace strop::store

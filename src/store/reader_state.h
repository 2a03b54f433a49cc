#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "store/block_pool.h"
#include "store/checksum_cache.h"
#include "store/file.h"
#include "store/manifest.h"
#include "store/shard.h"
#include "store/shard_maps.h"

namespace strop::store {

constexpr std::string_view kShardRemedy = "Restore the shard from a copy, or write the store again";

/// No file stays open between calls, so the number of shards meets no limit on descriptors.
struct Reader::State {
  State(const std::filesystem::path& path, std::optional<bool> resident);

  const std::vector<std::uint64_t>& offsets(std::size_t shard) const {
    return shard + 1 == manifest.checksums.size() ? last_offsets : full_offsets;
  }
  File open(std::size_t shard) const { return open_shard(folder / shard_name(shard)); }
  /// Checks the size and the header, once for each shard.
  void check_shard(std::size_t shard, const File& file) const;
  void check_size(std::size_t shard, const File& file) const;
  /// Reads every byte.
  void check_content(std::size_t shard, const File& file) const;
  /// Rows without checksums are trusted only while their file has this stamp, at which it held what the manifest says.
  std::optional<FileStamp> trusted_stamp(std::size_t shard, const File& file) const;
  /// Throws Error unless rows can be read in that type.
  void check_dtype(Dtype dtype) const;

  /// Copies a column's entries for `rows`. With `widen`, the column is a tap and comes out as f32.
  void gather(std::size_t column, std::span<const std::int64_t> rows, bool widen, std::byte* out,
              const Poll& poll = {}) const;
  template <class T>
  std::vector<T> label(Label which, std::span<const std::int64_t> rows, const Poll& poll = {}) const {
    std::vector<T> result(rows.size());
    gather(format.column_of(which), rows, false, reinterpret_cast<std::byte*>(result.data()), poll);
    return result;
  }

  std::filesystem::path folder;
  Manifest manifest;
  ShardFormat format;
  std::vector<std::uint64_t> full_offsets;
  std::vector<std::uint64_t> last_offsets;
  mutable std::vector<std::atomic<bool>> checked;
  mutable std::vector<std::atomic<std::uint64_t>> stamps;  ///< hashed; empty if rows have checksums
  mutable ChecksumCache checksums;
  mutable ShardMaps maps;
  std::shared_ptr<BlockPool> blocks = std::make_shared<BlockPool>();
};

/// Throws the first message of verify(), but lets NaN and infinity pass.
void require_intact(const Reader& reader, const Progress& progress);

}  // namespace strop::store

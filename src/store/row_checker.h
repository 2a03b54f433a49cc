#pragma once

#include <cstdint>
#include <vector>

#include "store/reader_state.h"
#include "store/row_hash.h"

namespace strop::store {

/// Compares rows of one column of one shard with their checksums. It passes every row of a store that has none.
/// Rows are counted from the shard's first.
class RowChecker {
 public:
  RowChecker(const Reader::State& store, const File& file, std::size_t shard, std::size_t column, RowHash hash);

  /// Takes the whole column's checksums from the cache, or into it if there is room. Without `wait`, this and fetch()
  /// return false if the disk had to be asked.
  bool fetch_all(bool wait);
  /// Comes before check() of those rows.
  bool fetch(std::size_t first, std::size_t count, bool wait);
  void prefetch(std::size_t row) const {
    if (table_ != nullptr) __builtin_prefetch(table_->data() + row);
  }

  /// Does the errands, and throws Error if `stored` is not that row as it was written.
  void check(std::size_t row, const std::byte* stored, const RowErrands& errands = {}) const {
    const std::uint64_t hash = hash_({stored, row_bytes_}, errands);
    if (!active_) return;
    const RowChecksum expected = table_ != nullptr ? (*table_)[row] : fetched_[row - first_fetched_];
    if (row_checksum(hash, shard_checksum_, first_index_ + row) != expected) reject(row);
  }

 private:
  bool read(std::size_t first, std::vector<RowChecksum>& sums, bool wait) const;
  [[noreturn]] void reject(std::size_t row) const;

  const Reader::State& store_;
  const File& file_;
  std::size_t shard_;
  std::size_t column_;
  RowHash hash_;
  bool active_;
  std::size_t row_bytes_;
  std::uint64_t shard_checksum_;
  std::uint64_t first_index_;
  const ChecksumCache::Table* table_ = nullptr;
  std::vector<RowChecksum> fetched_;
  std::size_t first_fetched_ = 0;
};

}  // namespace strop::store

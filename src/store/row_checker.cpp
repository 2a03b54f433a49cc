#include "store/row_checker.h"

#include "base/error.h"

namespace strop::store {

RowChecker::RowChecker(const Reader::State& store, const File& file, std::size_t shard, std::size_t column,
                       RowHash hash)
    : store_(store),
      file_(file),
      shard_(shard),
      column_(column),
      hash_(hash),
      active_(store.format.has_row_checksums()),
      row_bytes_(store.format.columns()[column].row_bytes),
      shard_checksum_(store.manifest.checksums[shard]),
      first_index_(column * store.manifest.rows_in(shard)) {}

bool RowChecker::read(std::size_t first, std::vector<RowChecksum>& sums, bool wait) const {
  const std::uint64_t start = store_.offsets(shard_)[store_.format.columns().size()];
  const std::uint64_t offset = start + (first_index_ + first) * sizeof(RowChecksum);
  const std::span bytes = std::as_writable_bytes(std::span(sums));
  if (!wait) return read_or_request(file_, offset, bytes);
  file_.read(offset, bytes);
  return true;
}

bool RowChecker::fetch_all(bool wait) {
  table_ = store_.checksums.find(shard_, column_);
  const std::size_t rows = store_.manifest.rows_in(shard_);
  if (!active_ || table_ != nullptr || !store_.checksums.has_room(rows)) return true;
  ChecksumCache::Table table(rows);
  if (!read(0, table, wait)) return false;
  table_ = store_.checksums.keep(shard_, column_, std::move(table));
  return true;
}

bool RowChecker::fetch(std::size_t first, std::size_t count, bool wait) {
  if (!active_ || table_ != nullptr) return true;
  first_fetched_ = first;
  fetched_.resize(count);
  return read(first, fetched_, wait);
}

void RowChecker::reject(std::size_t row) const {
  fail(
      "{}: the shard is damaged, or has changed since the store was opened: row {} of {} does not have its checksum. "
      "{}. Then open the store again",
      file_.path().string(), shard_ * store_.manifest.layout.shard_rows + row, store_.format.columns()[column_].name,
      kShardRemedy);
}

}  // namespace strop::store

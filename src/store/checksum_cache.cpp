#include "store/checksum_cache.h"

#include <unistd.h>

#include <memory>

namespace strop::store {

ChecksumCache::ChecksumCache(std::size_t shards, std::size_t columns)
    : columns_(columns),
      room_(::sysconf(_SC_PHYS_PAGES) * ::getpagesize() / 256),
      tables_(shards * columns * sizeof(Table*) <= static_cast<std::size_t>(room_ / 4) ? shards * columns : 0) {}

ChecksumCache::~ChecksumCache() {
  for (const auto& slot : tables_) delete slot.load();
}

const ChecksumCache::Table* ChecksumCache::find(std::size_t shard, std::size_t column) const {
  return tables_.empty() ? nullptr : tables_[shard * columns_ + column].load();
}

bool ChecksumCache::has_room(std::size_t rows) const {
  return !tables_.empty() && room_ >= static_cast<std::int64_t>(rows * sizeof(RowChecksum));
}

const ChecksumCache::Table* ChecksumCache::keep(std::size_t shard, std::size_t column, Table table) {
  auto fresh = std::make_unique<const Table>(std::move(table));
  const Table* existing = nullptr;
  if (!tables_[shard * columns_ + column].compare_exchange_strong(existing, fresh.get())) return existing;
  room_ -= static_cast<std::int64_t>(fresh->size() * sizeof(RowChecksum));
  return fresh.release();
}

}  // namespace strop::store

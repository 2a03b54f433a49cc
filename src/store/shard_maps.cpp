#include "store/shard_maps.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>

#include "strop/error.h"

namespace strop::store {
namespace {

bool small_enough_to_map(std::size_t shards, std::uint64_t bytes) {
  constexpr std::size_t kMostMaps = 2048;  // of the 65,530 that Linux allows a process
  return shards <= kMostMaps && bytes <= static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize() / 4;
}

}  // namespace

ShardMaps::ShardMaps(std::size_t shards, std::uint64_t store_bytes, std::uint64_t rows_before_mapping,
                     std::size_t columns)
    : rows_before_mapping_(rows_before_mapping),
      rows_read_(columns),
      maps_(small_enough_to_map(shards, store_bytes) ? shards : 0) {}

ShardMaps::~ShardMaps() {
  for (const auto& slot : maps_) delete slot.load();
}

bool ShardMaps::worthwhile(std::size_t column, std::size_t rows) {
  return !maps_.empty() && rows_read_[column].fetch_add(rows) >= rows_before_mapping_;
}

const MappedFile* ShardMaps::map(std::size_t shard, const File& file, std::uint64_t size) {
  const MappedFile* existing = maps_[shard];
  if (existing != nullptr) return existing->stamp() == file.stamp() ? existing : nullptr;
  std::unique_ptr<MappedFile> fresh;
  try {
    fresh = std::make_unique<MappedFile>(file);
  } catch (const Error&) {
    return nullptr;
  }
  if (fresh->bytes().size() != size) return nullptr;
  // A page that has left the cache is then fetched alone.
  ::madvise(const_cast<std::byte*>(fresh->bytes().data()), size, MADV_RANDOM);
  return maps_[shard].compare_exchange_strong(existing, fresh.get()) ? fresh.release() : existing;
}

}  // namespace strop::store

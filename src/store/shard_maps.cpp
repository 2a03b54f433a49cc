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

std::atomic<std::uint64_t> claimed_for_first_passes = 0;

}  // namespace

ShardMaps::ShardMaps(const Manifest& manifest, const ShardFormat& format, std::optional<bool> resident)
    : store_bytes_(format.total_bytes(manifest.rows)),
      first_pass_rows_(resident.value_or(false) ? 0 : manifest.rows),
      rows_read_(format.columns().size()),
      maps_(resident.value_or(true) && small_enough_to_map(manifest.checksums.size(), store_bytes_)
                ? manifest.checksums.size()
                : 0) {}

ShardMaps::~ShardMaps() {
  for (const auto& slot : maps_) delete slot.load();
  if (has_claim_) claimed_for_first_passes -= store_bytes_;
}

bool ShardMaps::claim_first_pass() {
  std::uint64_t claimed = claimed_for_first_passes;
  while (!has_claim_ && claimed + store_bytes_ <= kFirstPassBytes) {
    if (!claimed_for_first_passes.compare_exchange_weak(claimed, claimed + store_bytes_)) continue;
    // Another thread may have claimed it meanwhile.
    if (has_claim_.exchange(true)) claimed_for_first_passes -= store_bytes_;
  }
  return has_claim_;
}

// Rows in order are read many to a call, so a first scan gains little from a map.
bool ShardMaps::worthwhile(std::size_t column, std::size_t rows, bool is_shuffled) {
  if (maps_.empty()) return false;
  return rows_read_[column].fetch_add(rows) >= first_pass_rows_ || (is_shuffled && !is_cold_ && claim_first_pass());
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

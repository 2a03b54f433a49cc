#include "cuda/kv_caches.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "program/backend.h"
#include "program/cache_size.h"
#include "weights/kv_codes.h"

namespace strop::cuda {
namespace {

KvTables kv_tables() {
  KvTables tables{};
  static_assert(KvTables::kSigns == kKvSignPeriod);
  std::ranges::copy(kv_rotation_signs(), tables.signs);
  for (const KvFormat format : {KvFormat::kQ4, KvFormat::kQ2, KvFormat::kQ1}) {
    const int bits = kv_bits(format);
    for (int code = 0; code < 1 << bits; ++code) tables.levels[bits / 2][code] = kv_level(format, code);
  }
  return tables;
}

KvShape kv_shape(const CacheLayout& layout, CacheId id, const KvTables* tables) {
  if (layout.head_size > KvShape::kWidestHead) {
    fail("the model's attention heads have {} dimensions, and the CUDA back end takes up to {}. Use the device cpu",
         layout.head_size, KvShape::kWidestHead);
  }
  constexpr int kEndless = std::numeric_limits<int>::max();
  constexpr int kLoadBytes = 16;
  const int ring = layout.window == 0 ? kEndless : pages_for(layout, kEndless) * kPagePositions;
  KvShape shape{id, layout.heads, layout.head_size, layout.rope_pairs, ring, 0, {}, {}, tables};
  int bytes = 0;
  const auto place = [&](const CachePart& part) {
    const int start = round_up(bytes, kLoadBytes);
    const int scales = start + round_up(layout.heads * ceil_div(part.size, KvPart::kUnit) * kv_bits(part.format), 2);
    bytes = scales + (is_quantized(part.format) && part.size != 0 ? layout.heads * static_cast<int>(sizeof(BF16)) : 0);
    return KvPart{part.size, kv_bits(part.format), start, scales};
  };
  const CacheParts parts = parts_of(layout);
  shape.values = place(parts.values);
  shape.keys[0] = place(parts.keys[0]);
  shape.keys[1] = place(parts.keys[1]);
  shape.position_bytes = round_up(bytes, kLoadBytes);
  return shape;
}

}  // namespace

KvCaches::KvCaches(const std::vector<CacheLayout>& layouts, Stream& stream)
    : layouts_(layouts), stream_(stream), tables_(sizeof(KvTables), "the KV formats' tables") {
  const KvTables tables = kv_tables();
  stream.upload(tables_.data(), &tables, sizeof tables);
  for (CacheId id = 0; id < std::ssize(layouts); ++id)
    shapes_.push_back(kv_shape(layouts[id], id, tables_.as<KvTables>()));
}

KvCaches::Sequence& KvCaches::find(int sequence) {
  while (std::ssize(sequences_) <= sequence) {
    sequences_.push_back(
        {DeviceMemory(shapes_.size() * sizeof(std::byte*), "the KV cache"), std::vector<DeviceMemory>(shapes_.size())});
  }
  return sequences_[sequence];
}

void KvCaches::reserve(int sequence, CacheId id, int length) {
  Sequence& owner = find(sequence);
  owner.is_used = true;
  DeviceMemory& cache = owner.caches[id];
  const KvShape& shape = shapes_[id];
  if (std::min(length, shape.ring) * shape.position_bytes <= cache.size()) return;
  // Doubling keeps moves rare. Long sequences grow by even steps, because half of them would be too much to waste.
  constexpr std::size_t kLargestStep = 4096;
  const std::size_t wanted = std::max(length, kPagePositions);
  const std::size_t positions =
      std::min({std::bit_ceil(wanted), round_up(wanted, kLargestStep), std::size_t(shape.ring)});
  DeviceMemory grown;
  try {
    grown = DeviceMemory(positions * shape.position_bytes, "one layer's KV cache");
  } catch (const Error& error) {
    throw CacheFull(error.what());
  }
  std::byte* address = grown.data();
  if (cache.size() != 0) stream_.copy(address, cache.data(), cache.size());
  stream_.fill(address + cache.size(), 0, grown.size() - cache.size());
  stream_.upload(owner.table.as<std::byte*>() + id, &address, sizeof address);
  cache = std::move(grown);
}

void KvCaches::copy_sequence(int from, int to, int length) {
  if (from == to || length == 0) return;
  for (CacheId id = 0; id < std::ssize(shapes_); ++id) {
    if (layouts_[id].kind != CacheKind::kCausal) continue;
    reserve(from, id, length);
    reserve(to, id, length);
    stream_.copy(sequences_[to].caches[id].data(), sequences_[from].caches[id].data(),
                 std::min(length, shapes_[id].ring) * shapes_[id].position_bytes);
  }
}

void KvCaches::release(int sequence) {
  if (sequence >= std::ssize(sequences_)) return;
  Sequence& owner = sequences_[sequence];
  owner.is_used = false;
  for (std::size_t id = 0; id < shapes_.size(); ++id) {
    if (owner.caches[id].size() > std::size_t{kPagePositions} * shapes_[id].position_bytes) owner.caches[id] = {};
  }
}

std::size_t KvCaches::bytes_in_use() const {
  std::size_t bytes = 0;
  for (const Sequence& sequence : sequences_) {
    for (const DeviceMemory& cache : sequence.caches) bytes += sequence.is_used ? cache.size() : 0;
  }
  return bytes;
}

}  // namespace strop::cuda

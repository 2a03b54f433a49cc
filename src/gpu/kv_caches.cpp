#include "gpu/kv_caches.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/error.h"
#include "gpu/arguments/recurrent.h"
#include "program/backend.h"
#include "program/cache_size.h"
#include "weights/kv_codes.h"

namespace strop::gpu {
namespace {

// Spare caches may take one part in so many of the GPU's memory.
constexpr std::size_t kSpareShare = 32;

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
    fail("the model's attention heads have {} dimensions, and a GPU takes up to {}. Use the device cpu",
         layout.head_size, KvShape::kWidestHead);
  }
  constexpr int kEndless = std::numeric_limits<int>::max();
  constexpr int kLoadBytes = 16;
  const int ring = layout.window == 0 ? kEndless : pages_for(layout, kEndless) * kPagePositions;
  KvShape shape{.id = id,
                .heads = layout.heads,
                .head_size = layout.head_size,
                .rope_pairs = layout.rope_pairs,
                .unrotated = layout.unrotated,
                .ring = ring,
                .tables = tables};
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

std::vector<std::size_t> bytes_of_states(const Graph& graph) {
  std::vector<std::size_t> bytes;
  for (const StateLayout& state : graph.states) bytes.push_back(state.bytes());
  for (const Node& node : graph.nodes) {
    const auto* scan = std::get_if<Scan>(&node.op);
    if (scan == nullptr) continue;
    if (scan->key_size > ScanArguments::kWidestKey) {
      fail("the model's scans have keys of {} dimensions, and a GPU takes up to {}. Use the device cpu", scan->key_size,
           ScanArguments::kWidestKey);
    }
    const int heads = graph.states[scan->state].heads;
    const int strips = ceil_div(graph.values[scan->values].width / heads, Scan::kStripColumns);
    bytes[scan->state] = sizeof(float) * heads * strips * ScanArguments::strip_floats(scan->key_size);
  }
  return bytes;
}

}  // namespace

KvCaches::KvCaches(const Graph& graph, Stream& stream)
    : layouts_(graph.caches),
      stream_(stream),
      tables_(stream.driver(), sizeof(KvTables), "the KV formats' tables"),
      state_bytes_(bytes_of_states(graph)) {
  for (CacheId id = 0; id < std::ssize(layouts_); ++id)
    shapes_.push_back(kv_shape(layouts_[id], id, tables_.as<KvTables>()));
  const KvTables tables = kv_tables();
  stream.upload(tables_.data(), &tables, sizeof tables);
  stream.synchronize();
}

KvCaches::Sequence& KvCaches::find(int sequence) {
  const std::size_t entries = shapes_.size() + state_bytes_.size();
  while (std::ssize(sequences_) <= sequence)
    sequences_.push_back({DeviceMemory(stream_.driver(), entries * sizeof(std::byte*), "the KV cache"),
                          std::vector<DeviceMemory>(entries)});
  return sequences_[sequence];
}

std::byte* const* KvCaches::table(int sequence) {
  Sequence& owner = find(sequence);
  if (std::exchange(owner.has_moved, false)) {
    std::vector<std::byte*> addresses(owner.entries.size());
    std::ranges::transform(owner.entries, addresses.begin(), &DeviceMemory::data);
    stream_.upload(owner.table.data(), addresses.data(), owner.table.size());
  }
  return owner.table.as<std::byte*>();
}

void KvCaches::free_spares() {
  stream_.synchronize();
  spares_.clear();
  spare_bytes_ = 0;
}

DeviceMemory KvCaches::take(std::size_t bytes) {
  if (auto spare = spares_.extract(bytes)) {
    spare_bytes_ -= bytes;
    return std::move(spare.mapped());
  }
  trim();
  DeviceMemory memory;
  try {
    memory = DeviceMemory(stream_.driver(), bytes, "one layer's KV cache");
  } catch (const Error& error) {
    if (spares_.empty()) throw CacheFull(error.what());
    free_spares();
    return take(bytes);
  }
  // Growing and forking copy parts that nothing has written.
  stream_.fill(memory.data(), 0, bytes);
  return memory;
}

void KvCaches::give_back(DeviceMemory memory) {
  const std::size_t bytes = memory.size();
  if (bytes == 0) return;
  bytes_in_use_ -= bytes;
  spare_bytes_ += bytes;
  spares_.emplace(bytes, std::move(memory));
}

void KvCaches::grow(int sequence, int place, std::size_t bytes) {
  Sequence& owner = find(sequence);
  DeviceMemory& entry = owner.entries[place];
  if (bytes <= entry.size()) return;
  DeviceMemory grown = take(bytes);
  stream_.copy(grown.data(), entry.data(), entry.size());
  bytes_in_use_ += bytes;
  give_back(std::exchange(entry, std::move(grown)));
  owner.has_moved = true;
}

void KvCaches::reserve(int sequence, CacheId id, int length) {
  // Doubling keeps moves rare. Long sequences grow by even steps, because half of them would be too much to waste.
  constexpr std::size_t kLargestStep = 4096;
  const std::size_t wanted = std::max(length, kPagePositions);
  const std::size_t positions =
      std::min({std::bit_ceil(wanted), round_up(wanted, kLargestStep), std::size_t(shapes_[id].ring)});
  grow(sequence, id, positions * shapes_[id].position_bytes);
}

void KvCaches::reserve_state(int sequence, StateId id) { grow(sequence, place_of_state(id), state_bytes_[id]); }

void KvCaches::copy_sequence(int from, int to, int length) {
  if (from == to || length == 0) return;
  for (CacheId id = 0; id < std::ssize(shapes_); ++id) {
    if (layouts_[id].kind != CacheKind::kCausal) continue;
    reserve(from, id, length);
    reserve(to, id, length);
    stream_.copy(sequences_[to].entries[id].data(), sequences_[from].entries[id].data(),
                 std::min(length, shapes_[id].ring) * shapes_[id].position_bytes);
  }
}

void KvCaches::copy_states(int from, int to) {
  for (StateId id = 0; from != to && id < std::ssize(state_bytes_); ++id) {
    reserve_state(from, id);
    reserve_state(to, id);
    const int place = place_of_state(id);
    stream_.copy(sequences_[to].entries[place].data(), sequences_[from].entries[place].data(), state_bytes_[id]);
  }
}

void KvCaches::release(int sequence) {
  if (sequence >= std::ssize(sequences_)) return;
  for (DeviceMemory& entry : sequences_[sequence].entries) give_back(std::move(entry));
}

void KvCaches::trim() {
  if (spare_bytes_ > stream_.driver().info().memory_bytes / kSpareShare) free_spares();
}

}  // namespace strop::gpu

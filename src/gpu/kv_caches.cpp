#include "gpu/kv_caches.h"

#include <algorithm>
#include <limits>

#include "base/buffer.h"
#include "base/error.h"
#include "gpu/arguments/recurrent.h"
#include "weights/kv_codes.h"

namespace strop::gpu {
namespace {

static_assert(KvShape::kPagePositions == kPagePositions);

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

KvShape kv_shape(const Graph& graph, CacheId id, const KvTables* tables) {
  const CacheLayout& layout = graph.caches[id];
  if (layout.head_size > KvShape::kWidestHead) {
    fail("the model's attention heads have {} dimensions, and a GPU takes up to {}. Use the device cpu",
         layout.head_size, KvShape::kWidestHead);
  }
  constexpr int kEndless = std::numeric_limits<int>::max();
  constexpr int kLoadBytes = 16;
  const int ring = layout.window == 0 ? kEndless : pages_for(layout, kEndless) * kPagePositions;
  KvShape shape{.first_entry = static_cast<int>(graph.states.size()) + id,
                .entry_step = static_cast<int>(graph.caches.size()),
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
      state_bytes_(bytes_of_states(graph)),
      pool_(stream) {
  for (CacheId id = 0; id < std::ssize(layouts_); ++id) shapes_.push_back(kv_shape(graph, id, tables_.as<KvTables>()));
  const KvTables tables = kv_tables();
  stream.upload(tables_.data(), &tables, sizeof tables);
  stream.synchronize();
}

KvCaches::Sequence& KvCaches::find(int sequence) {
  while (std::ssize(sequences_) <= sequence) {
    Sequence& added = sequences_.emplace_back();
    for (CacheId id = 0; id < std::ssize(layouts_); ++id)
      added.caches.emplace_back(layouts_[id], kPagePositions * shapes_[id].position_bytes);
    added.states.resize(state_bytes_.size());
  }
  return sequences_[sequence];
}

std::span<std::byte* const> KvCaches::table(int sequence) {
  const Sequence& owner = find(sequence);
  int most_pages = 0;
  for (const PageList& cache : owner.caches) most_pages = std::max(most_pages, cache.size());
  table_.clear();
  for (const PagePool::Page& state : owner.states) table_.push_back(state.get());
  for (int page = 0; page < most_pages; ++page) {
    for (const PageList& cache : owner.caches)
      table_.push_back(page < cache.size() ? cache.page_of(page * kPagePositions) : nullptr);
  }
  return table_;
}

void KvCaches::prepare_writes(int sequence, CacheId id, int first, int end) {
  find(sequence).caches[id].prepare_writes(pool_, first, end, [&](std::byte* to, const std::byte* from, int positions) {
    stream_.copy(to, from, positions * shapes_[id].position_bytes);
  });
}

void KvCaches::prepare_state(int sequence, StateId id) {
  pool_.make_own(find(sequence).states[id], round_up(state_bytes_[id], kCacheLine),
                 [&](std::byte* to, const std::byte* from) { stream_.copy(to, from, state_bytes_[id]); });
}

void KvCaches::copy_sequence(int from, int to, int length) {
  if (from == to) return;
  find(std::max(from, to));
  for (CacheId id = 0; id < std::ssize(layouts_); ++id) {
    if (layouts_[id].kind == CacheKind::kCausal) sequences_[to].caches[id].share(sequences_[from].caches[id], length);
  }
}

void KvCaches::copy_states(int from, int to) {
  find(std::max(from, to));
  sequences_[to].states = sequences_[from].states;
}

void KvCaches::truncate(int sequence, int length) {
  if (sequence >= std::ssize(sequences_)) return;
  for (PageList& cache : sequences_[sequence].caches) cache.truncate(length);
  if (length == 0) std::ranges::fill(sequences_[sequence].states, nullptr);
}

}  // namespace strop::gpu

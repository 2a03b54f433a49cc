#include <algorithm>
#include <bit>
#include <limits>

#include "cpu/step.h"
#include "cpu/task_queue.h"
#include "program/cost.h"

namespace strop::cpu {
namespace {

// Queries of one KV head that are scored together. Their scores are all the memory that attention needs.
constexpr int kTileQueries = 24;

class CacheWriteStep final : public Step {
 public:
  CacheWriteStep(Device& device, const CacheWrite& op, Rows rows) : Step(device, rows), op_(op) {}

  void begin(const Frame& frame) override {
    for (const Segment& segment : frame.segments) {
      KvCache& cache = device_.caches[segment.sequence][op_.cache];
      cache.prepare_writes(device_.pages, segment.position, segment.position + segment.rows);
      device_.reserve_scratch(cache.write_scratch_bytes());
    }
  }

  void run(const Frame& frame, int thread) override {
    const RowRange range = share_of_rows(frame, thread);
    for (int row = range.first; row < range.last; ++row) {
      const auto [sequence, position] = frame.places[row];
      device_.caches[sequence][op_.cache].write(device_.kernels, position, frame.row(op_.keys, row),
                                                frame.row(op_.values, row), device_.scratch[thread].data());
    }
  }

  bool keeps_to_own_rows() const override { return true; }

 private:
  CacheWrite op_;
};

// Scores and mixes a tile of queries with the matmul kernels. Each query's softmax spans its whole window and each
// sum runs in position order, so prefill and decoding give the same bits.
class AttentionStep final : public Step {
 public:
  AttentionStep(Device& device, const Attention& op, Rows rows)
      : Step(device, rows),
        op_(op),
        layout_(device.graph.caches[op.cache]),
        head_size_(layout_.head_size),
        heads_(device.graph.values[op.queries].width / head_size_),
        group_(heads_ / layout_.heads),
        tile_rows_(std::max(1, kTileQueries / group_)),
        queue_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    tiles_.clear();
    int widest = 0;
    int first = 0;
    for (const Segment& segment : frame.segments) {
      const int end = first + segment.rows;
      if (first == count_rows(frame)) break;
      for (int row = first; row < end; row += tile_rows_) {
        const QueryTile tile{&segment, {row, std::min(row + tile_rows_, end)}};
        const Keys keys = keys_of(frame, tile);
        widest = std::max(widest, keys.end - keys.start);
        tiles_.push_back(tile);
      }
      first = end;
    }
    queue_.reset(static_cast<int>(tiles_.size()) * layout_.heads);
    const std::size_t span = std::bit_ceil<unsigned>(widest + 3 * kPanelWidth);
    device_.reserve_scratch(sizeof(float) * tile_rows_ * group_ * (span + round_up(head_size_, kPanelWidth)));
  }

  void run(const Frame& frame, int thread) override {
    auto* scratch = device_.scratch[thread].as<float>();
    const int tiles = static_cast<int>(tiles_.size());
    if (tiles > 1) {
      queue_.drain(thread,
                   [&](int task) { attend(frame, tiles_[task % tiles], task / tiles * group_, group_, scratch); });
      return;
    }
    // KV heads alone are too few to share out evenly, so a group's query heads may go to different threads.
    const int last = heads_ * (thread + 1) / device_.pool.size();
    for (int head = heads_ * thread / device_.pool.size(); head < last;) {
      const int count = std::min(last - head, group_ - head % group_);
      attend(frame, tiles_[0], head, count, scratch);
      head += count;
    }
  }

 private:
  struct QueryTile {
    const Segment* segment;
    RowRange rows;
  };

  struct Keys {
    int start;
    int end;
  };

  Keys keys_of(const Segment& segment, int position) const {
    if (layout_.kind == CacheKind::kMemory) return {0, segment.memory_length};
    if (layout_.kind == CacheKind::kCausal)
      return {position + 1 - visible_positions(layout_, position + 1), position + 1};
    const int length = segment.length();
    if (op_.reach == kAbsent) return {0, length};
    return {std::max(0, position - op_.reach), std::min(length, position + op_.reach + 1)};
  }

  Keys keys_of(const Frame& frame, const QueryTile& tile) const {
    return {keys_of(*tile.segment, frame.places[tile.rows.first].position).start,
            keys_of(*tile.segment, frame.places[tile.rows.last - 1].position).end};
  }

  // `scores` starts at the first of `keys`.
  void add_relative_bias(int head, int position, Keys keys, float* scores) const {
    const std::vector<float>& table = device_.graph.vectors[op_.relative_bias];
    const int size = static_cast<int>(table.size()) / heads_;
    for (int key = keys.start; key < keys.end; ++key)
      *scores++ += table[head * size + std::clamp(size / 2 + key - position, 0, size - 1)];
  }

  void attend(const Frame& frame, const QueryTile& tile, int first_head, int heads, float* scratch) const {
    const Segment& segment = *tile.segment;
    const KvCache& cache =
        device_.caches[layout_.kind == CacheKind::kMemory ? segment.memory : segment.sequence][op_.cache];
    const RowRange rows = tile.rows;
    const int kv_head = first_head / group_;
    const int queries = (rows.last - rows.first) * heads;
    const Keys keys = keys_of(frame, tile);
    const int start = keys.start;
    const int end = keys.end;
    const int origin = start / kPanelWidth * kPanelWidth;
    const std::size_t width = round_up(head_size_, kPanelWidth);
    // An odd number of cache lines, as for a matmul's input.
    const std::size_t stride = (ceil_div(end - origin, kPanelWidth) | 1) * static_cast<std::size_t>(kPanelWidth);
    float* vectors = scratch;
    float* scores = scratch + queries * width;
    const auto head_of = [&](ValueId value, int query) {
      return frame.row(value, rows.first + query / heads) + (first_head + query % heads) * head_size_;
    };

    for (int q = 0; q < queries; ++q) cache.to_key_space(head_of(op_.queries, q), vectors + q * width);
    cache.score(device_.kernels, kv_head, origin, round_up(end, kPanelWidth), {vectors, width, queries},
                {scores, stride, queries});

    for (int q = 0; q < queries; ++q) {
      const int position = frame.places[rows.first + q / heads].position;
      const Keys seen = keys_of(segment, position);
      float* row = scores + q * stride;
      const int span = round_up(end - origin, kPanelWidth);
      std::fill(row, row + (seen.start - origin), -std::numeric_limits<float>::infinity());
      std::fill(row + (seen.end - origin), row + span, -std::numeric_limits<float>::infinity());
      if (op_.relative_bias != kAbsent)
        add_relative_bias(first_head + q % heads, position, seen, row + (seen.start - origin));
      device_.kernels.softmax(row, span, op_.scale);
    }

    cache.mix(device_.kernels, kv_head, start, end, {scores + (start - origin), stride, queries},
              {vectors, width, queries});
    for (int q = 0; q < queries; ++q) std::copy_n(vectors + q * width, head_size_, head_of(op_.output, q));
  }

  Attention op_;
  const CacheLayout& layout_;
  int head_size_;
  int heads_;
  int group_;
  int tile_rows_;
  std::vector<QueryTile> tiles_;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Step> make_cache_write_step(Device& device, const CacheWrite& op, Rows rows) {
  return std::make_unique<CacheWriteStep>(device, op, rows);
}

std::unique_ptr<Step> make_attention_step(Device& device, const Attention& op, Rows rows) {
  return std::make_unique<AttentionStep>(device, op, rows);
}

}  // namespace strop::cpu

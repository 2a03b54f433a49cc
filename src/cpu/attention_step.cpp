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
constexpr Tile kKeyTile{6, kPanelWidth, true, 128};
constexpr Tile kValueTile{6, kPanelWidth, true, 32};

// Scores and mixes a tile of queries with the matmul kernels. Each query's softmax spans its whole window and each
// sum runs in position order, so prefill and decoding give the same bits.
class AttentionStep final : public Step {
 public:
  AttentionStep(Device& device, const Attention& op, Rows rows)
      : Step(device, rows),
        op_(op),
        cache_(device.caches[op.cache]),
        multiply_(device.kernels.multiply[static_cast<int>(cache_.layout().format)]),
        head_size_(cache_.layout().head_size),
        heads_(device.graph.values[op.queries].width / head_size_),
        group_(heads_ / cache_.layout().heads),
        tile_rows_(std::max(1, kTileQueries / group_)),
        queue_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    row_tiles_ = ceil_div(frame.rows - first_row(frame), tile_rows_);
    queue_.reset(row_tiles_ * cache_.layout().heads);
    const unsigned span =
        visible_positions(cache_.layout(), frame.position + frame.rows) + tile_rows_ + 3 * kPanelWidth;
    device_.reserve_scratch(sizeof(float) * tile_rows_ * group_ * (std::bit_ceil(span) + cache_.value_width()));
  }

  void run(const Frame& frame, int thread) override {
    auto* scratch = device_.scratch[thread].as<float>();
    if (row_tiles_ > 1) {
      queue_.drain(thread, [&](int task) {
        const int row = first_row(frame) + task % row_tiles_ * tile_rows_;
        attend(frame, {row, std::min(row + tile_rows_, frame.rows)}, task / row_tiles_ * group_, group_, scratch);
      });
      return;
    }
    // KV heads alone are too few to share out evenly, so a group's query heads may go to different threads.
    const int last = heads_ * (thread + 1) / device_.pool.size();
    for (int head = heads_ * thread / device_.pool.size(); head < last;) {
      const int count = std::min(last - head, group_ - head % group_);
      attend(frame, {first_row(frame), frame.rows}, head, count, scratch);
      head += count;
    }
  }

 private:
  int window_start(int position) const { return position + 1 - visible_positions(cache_.layout(), position + 1); }

  template <class Body>
  static void for_each_page(int first, int end, const Body& body) {
    while (first < end) {
      const int count = std::min(end - first, KvCache::kPagePositions - first % KvCache::kPagePositions);
      body(first, count);
      first += count;
    }
  }

  void attend(const Frame& frame, RowRange rows, int first_head, int heads, float* scratch) const {
    const int kv_head = first_head / group_;
    const int queries = (rows.last - rows.first) * heads;
    const int start = window_start(frame.position + rows.first);
    const int end = frame.position + rows.last;
    const int origin = start / kPanelWidth * kPanelWidth;
    const std::size_t width = cache_.value_width();
    // An odd number of cache lines, as for a matmul's input.
    const std::size_t stride = (ceil_div(end - origin, kPanelWidth) | 1) * static_cast<std::size_t>(kPanelWidth);
    float* vectors = scratch;
    float* scores = scratch + queries * width;
    const auto head_of = [&](ValueId value, int query) {
      return frame.row(value, rows.first + query / heads) + (first_head + query % heads) * head_size_;
    };

    for (int q = 0; q < queries; ++q) std::copy_n(head_of(op_.queries, q), head_size_, vectors + q * width);
    for_each_page(origin, round_up(end, kPanelWidth), [&](int position, int count) {
      multiply_({reinterpret_cast<const std::byte*>(vectors), width * sizeof(float), cache_.keys(kv_head, position),
                 scores + (position - origin), stride, queries, count, head_size_, false},
                kKeyTile, nullptr);
    });

    for (int q = 0; q < queries; ++q) {
      const int position = frame.position + rows.first + q / heads;
      float* row = scores + q * stride;
      const int span = round_up(end - origin, kPanelWidth);
      std::fill(row, row + (window_start(position) - origin), -std::numeric_limits<float>::infinity());
      std::fill(row + (position + 1 - origin), row + span, -std::numeric_limits<float>::infinity());
      device_.kernels.softmax(row, span, op_.scale);
    }

    for_each_page(start, end, [&](int position, int count) {
      multiply_(
          {reinterpret_cast<const std::byte*>(scores + (position - origin)), stride * sizeof(float),
           cache_.values(kv_head, position), vectors, width, queries, cache_.value_width(), count, position != start},
          kValueTile, nullptr);
    });
    for (int q = 0; q < queries; ++q) std::copy_n(vectors + q * width, head_size_, head_of(op_.output, q));
  }

  Attention op_;
  const KvCache& cache_;
  Multiply multiply_;
  int head_size_;
  int heads_;
  int group_;
  int tile_rows_;
  int row_tiles_ = 0;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Step> make_attention_step(Device& device, const Attention& op, Rows rows) {
  return std::make_unique<AttentionStep>(device, op, rows);
}

}  // namespace strop::cpu

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "cpu/seen_keys.h"
#include "cpu/step.h"
#include "cpu/task_queue.h"

namespace strop::cpu {
namespace {

// A task is a few rows' queries of one head. No result depends on the others of its task, or on the room for keys.
class AttentionPartStep final : public Step {
 public:
  AttentionPartStep(Device& device, const AttentionPart& op, Rows rows)
      : Step(device, rows),
        op_(op),
        layout_(device.graph.caches[op.whole.cache]),
        head_size_(layout_.head_size),
        heads_(device.graph.values[op.whole.queries].width / head_size_),
        queue_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    keys_ = static_cast<int>(frame.slots[op_.kind == Kind::kScores ? op_.output : op_.input].width) / heads_;
    tiles_.clear();
    int first = 0;
    for (const Segment& segment : frame.segments) {
      if (first == count_rows(frame)) break;
      const int end = first + segment.rows;
      for (int row = first; row < end; row += kTileRows)
        tiles_.push_back({&segment, row, std::min(kTileRows, end - row)});
      if (seen_by(frame, tiles_.back(), tiles_.back().rows - 1).end > keys_)
        throw std::logic_error("a program has room for fewer keys than its run");
      first = end;
    }
    device_.reserve_scratch(sizeof(float) * kTileRows * (vector_stride() + weight_stride()));
    queue_.reset(static_cast<int>(tiles_.size()) * heads_);
  }

  void run(const Frame& frame, int thread) override {
    auto* scratch = device_.scratch[thread].as<float>();
    queue_.drain(thread, [&](int task) {
      const RowTile& tile = tiles_[task / heads_];
      const int head = task % heads_;
      const FloatRows vectors{scratch, vector_stride(), tile.rows};
      const FloatRows weights{scratch + kTileRows * vector_stride(), weight_stride(), tile.rows};
      if (op_.kind == Kind::kScores) return score(frame, tile, head, vectors, weights);
      if (op_.kind == Kind::kPattern) return weigh(frame, tile, head);
      mix(frame, tile, head, weights, vectors);
    });
  }

  Division division() const override { return {.tasks = queue_.size()}; }

 private:
  using Kind = AttentionPart::Kind;
  static constexpr int kTileRows = 12;

  struct RowTile {
    const Segment* segment;
    int first;
    int rows;
  };

  std::size_t vector_stride() const { return round_up(head_size_, kPanelWidth); }
  std::size_t weight_stride() const { return round_up(keys_, kPanelWidth); }
  int kv_head(int head) const { return head / (heads_ / layout_.heads); }

  Keys seen_by(const Frame& frame, const RowTile& tile, int row) const {
    return seen_keys(op_.whole, layout_, *tile.segment, frame.places[tile.first + row].position);
  }
  Keys seen_by_any(const Frame& frame, const RowTile& tile) const {
    return {seen_by(frame, tile, 0).start, seen_by(frame, tile, tile.rows - 1).end};
  }
  const KvCache& cache_of(const RowTile& tile) const {
    const Segment& segment = *tile.segment;
    return device_.caches[layout_.kind == CacheKind::kMemory ? segment.memory : segment.sequence][op_.whole.cache];
  }
  float* head_of(const Frame& frame, ValueId value, int row, int head) const {
    return frame.row(value, row) + head * (frame.slots[value].width / heads_);
  }

  // Copies a row's seen keys, gives the others `filler`, and returns the first seen one.
  float* copy_seen(const float* from, Keys seen, float filler, float* to) const {
    std::fill_n(to, keys_, filler);
    std::copy(from + seen.start, from + seen.end, to + seen.start);
    return to + seen.start;
  }

  void score(const Frame& frame, const RowTile& tile, int head, FloatRows queries, FloatRows products) const {
    const Attention& whole = op_.whole;
    const KvCache& cache = cache_of(tile);
    for (int row = 0; row < tile.rows; ++row)
      cache.to_key_space(head_of(frame, op_.input, tile.first + row, head), queries.data + row * queries.stride);
    const Keys all = seen_by_any(frame, tile);
    const int origin = all.start / kPanelWidth * kPanelWidth;
    cache.score(device_.kernels, kv_head(head), origin, round_up(all.end, kPanelWidth), queries,
                {products.data + origin, products.stride, tile.rows});
    for (int row = 0; row < tile.rows; ++row) {
      const Keys seen = seen_by(frame, tile, row);
      const int count = seen.end - seen.start;
      float* scores = copy_seen(products.data + row * products.stride, seen, -std::numeric_limits<float>::infinity(),
                                head_of(frame, op_.output, tile.first + row, head));
      if (whole.relative_bias != kAbsent) {
        add_relative_bias(device_.graph.vectors[whole.relative_bias], heads_, head,
                          frame.places[tile.first + row].position, seen, scores);
      }
      multiply_by(whole.scale, scores, count);
      // The kernels' tanh is exact only relative to 1, and the cap would magnify that in small scores.
      for (int key = 0; whole.softcap != 0 && key < count; ++key)
        scores[key] = whole.softcap * std::tanh(scores[key] / whole.softcap);
    }
  }

  void weigh(const Frame& frame, const RowTile& tile, int head) const {
    for (int row = 0; row < tile.rows; ++row) {
      const Keys seen = seen_by(frame, tile, row);
      const int count = seen.end - seen.start;
      float* weights = copy_seen(head_of(frame, op_.input, tile.first + row, head), seen, 0,
                                 head_of(frame, op_.output, tile.first + row, head));
      const auto [largest, sum] = device_.kernels.softmax(weights, count, 1);
      if (op_.whole.sinks != kAbsent)
        multiply_by(sum / (sum + std::exp(device_.vector(op_.whole.sinks)[head] - largest)), weights, count);
    }
  }

  void mix(const Frame& frame, const RowTile& tile, int head, FloatRows weights, FloatRows sums) const {
    for (int row = 0; row < tile.rows; ++row) {
      copy_seen(head_of(frame, op_.input, tile.first + row, head), seen_by(frame, tile, row), 0,
                weights.data + row * weights.stride);
    }
    const Keys all = seen_by_any(frame, tile);
    cache_of(tile).mix(device_.kernels, kv_head(head), all.start, all.end,
                       {weights.data + all.start, weights.stride, tile.rows}, sums);
    for (int row = 0; row < tile.rows; ++row)
      std::copy_n(sums.data + row * sums.stride, head_size_, head_of(frame, op_.output, tile.first + row, head));
  }

  AttentionPart op_;
  const CacheLayout& layout_;
  int head_size_;
  int heads_;
  int keys_ = 0;  ///< that a head's scores have room for
  std::vector<RowTile> tiles_;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Step> make_attention_part_step(Device& device, const AttentionPart& op, Rows rows) {
  return std::make_unique<AttentionPartStep>(device, op, rows);
}

}  // namespace strop::cpu

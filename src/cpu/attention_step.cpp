#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/seen_keys.h"
#include "cpu/step.h"
#include "cpu/task_queue.h"

namespace strop::cpu {
namespace {

// Queries of one KV head that are scored together. Their scores are all the memory that attention needs.
constexpr int kTileQueries = 24;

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
        queue_(device.pool.size()),
        mixing_queue_(device.pool.size()) {}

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
    const std::size_t span = std::bit_ceil<unsigned>(widest + 3 * kPanelWidth);
    device_.reserve_scratch(sizeof(float) * tile_rows_ * group_ * (span + round_up(head_size_, kPanelWidth)));
    choose_sharing(widest, span);
  }

  void run(const Frame& frame, int thread) override {
    auto* scratch = device_.scratch[thread].as<float>();
    if (awaits_writes()) device_.pool.barrier(thread);
    if (sharing_ == Sharing::kPieces) return attend_in_pieces(frame, thread, scratch);
    if (sharing_ == Sharing::kTiles)
      return queue_.drain(thread, [&](int task) { attend(block_of(frame, task), scratch); });
    const bool whole_groups = sharing_ == Sharing::kKvHeads;
    const RowRange share = share_of(whole_groups ? layout_.heads : heads_, thread);
    const int unit = whole_groups ? group_ : 1;
    for (int head = share.first * unit, last = share.last * unit; head < last;) {
      const int count = std::min(last - head, group_ - head % group_);
      attend(block_of(frame, tiles_[0], head, count), scratch);
      head += count;
    }
  }

  Division division() const override {
    const bool in_pieces = sharing_ == Sharing::kPieces;
    return {in_pieces ? std::min(queue_.size(), mixing_queue_.size()) : queue_.size(),
            (awaits_writes() ? 1 : 0) + (in_pieces ? 1 : 0)};
  }

 private:
  enum class Sharing {
    kTiles,       ///< a task is one tile's queries of one KV head
    kKvHeads,     ///< of a single tile, in fixed shares
    kQueryHeads,  ///< likewise, where the KV heads would not share out evenly
    kPieces,      ///< scores are split by position, and then sums by dimension, which changes no bit
  };

  struct QueryTile {
    const Segment* segment;
    RowRange rows;
  };

  /// A tile's queries of some heads that share a KV head.
  struct Block {
    const Frame& frame;
    const QueryTile& tile;
    const KvCache& cache;
    int first_head;
    int heads;
    int queries;
    Keys keys;
    int origin;          ///< the position of a row's first score
    std::size_t stride;  ///< of the scores

    int row(int query) const { return tile.rows.first + query / heads; }
    int head(int query) const { return first_head + query % heads; }
  };

  void choose_sharing(int keys, std::size_t span) {
    // Elements of keys that one KV head's queries meet in about the time that a barrier takes on many cores.
    constexpr int kLittleWork = 1 << 14;
    const int threads = device_.pool.size();
    const int blocks = static_cast<int>(tiles_.size()) * layout_.heads;
    const bool is_short = keys <= kLittleWork / (group_ * head_size_);
    queue_.reset(blocks);
    if (threads > 2 && blocks < 2 * threads && !is_short) {
      sharing_ = Sharing::kPieces;
      pieces_ = ceil_div(2 * threads, blocks);
      column_pieces_ = is_quantized(layout_.formats.values) ? 1 : std::min(pieces_, ceil_div(head_size_, kPanelWidth));
      head_pieces_ = std::min(ceil_div(pieces_, column_pieces_), group_);
      queue_.reset(blocks * pieces_);
      mixing_queue_.reset(blocks * column_pieces_ * head_pieces_);
      int rows = 0;
      for (const QueryTile& tile : tiles_) rows = std::max(rows, tile.rows.last - tile.rows.first);
      block_floats_ = span * rows * group_;
      device_.staging.reserve(sizeof(float) * blocks * block_floats_);
    } else if (tiles_.size() > 1) {
      sharing_ = Sharing::kTiles;
    } else {
      sharing_ = layout_.heads % threads == 0 || (threads > 2 && is_short) ? Sharing::kKvHeads : Sharing::kQueryHeads;
    }
  }

  // Another thread may have written the keys, or turned the queries, that this one is about to read.
  bool awaits_writes() const { return head_groups_ != 0 && sharing_ != Sharing::kKvHeads; }

  Block block_of(const Frame& frame, const QueryTile& tile, int first_head, int heads) const {
    const Segment& segment = *tile.segment;
    const Keys keys = keys_of(frame, tile);
    const int origin = keys.start / kPanelWidth * kPanelWidth;
    return {.frame = frame,
            .tile = tile,
            .cache = device_.caches[layout_.kind == CacheKind::kMemory ? segment.memory : segment.sequence][op_.cache],
            .first_head = first_head,
            .heads = heads,
            .queries = (tile.rows.last - tile.rows.first) * heads,
            .keys = keys,
            .origin = origin,
            // An odd number of cache lines, as for a matmul's input.
            .stride = (ceil_div(keys.end - origin, kPanelWidth) | 1) * static_cast<std::size_t>(kPanelWidth)};
  }

  Block block_of(const Frame& frame, int index) const {
    const int tiles = static_cast<int>(tiles_.size());
    return block_of(frame, tiles_[index % tiles], index / tiles * group_, group_);
  }

  Keys keys_of(const Segment& segment, int position) const { return seen_keys(op_, layout_, segment, position); }

  Keys keys_of(const Frame& frame, const QueryTile& tile) const {
    return {keys_of(*tile.segment, frame.places[tile.rows.first].position).start,
            keys_of(*tile.segment, frame.places[tile.rows.last - 1].position).end};
  }

  FloatRows vectors_in(float* scratch, const Block& block) const {
    return {scratch, static_cast<std::size_t>(round_up(head_size_, kPanelWidth)), block.queries};
  }

  // Writes one of `pieces` runs of panels in each row of `scores`.
  void score(const Block& block, FloatRows vectors, float* scores, int piece = 0, int pieces = 1) const {
    for (int q = 0; q < block.queries; ++q) {
      float* query = vectors.data + q * vectors.stride;
      block.cache.to_key_space(block.frame.row(op_.queries, block.row(q)) + block.head(q) * head_size_, query);
      // The scores then come out as the arguments of the cap's tanh.
      if (op_.softcap != 0) multiply_by(op_.scale / op_.softcap, query, head_size_);
    }
    const std::int64_t panels = ceil_div(block.keys.end - block.origin, kPanelWidth);
    const auto bound = [&](int index) { return static_cast<int>(panels * index / pieces) * kPanelWidth; };
    block.cache.score(device_.kernels, block.first_head / group_, block.origin + bound(piece),
                      block.origin + bound(piece + 1), vectors, {scores + bound(piece), block.stride, block.queries});
  }

  // Turns one query's scores into weights.
  void weigh(const Block& block, int query, float* row) const {
    const int position = block.frame.places[block.row(query)].position;
    const Keys seen = keys_of(*block.tile.segment, position);
    const int span = round_up(block.keys.end - block.origin, kPanelWidth);
    float* first = row + (seen.start - block.origin);
    std::fill(row, first, -std::numeric_limits<float>::infinity());
    std::fill(row + (seen.end - block.origin), row + span, -std::numeric_limits<float>::infinity());
    if (op_.relative_bias != kAbsent)
      add_relative_bias(device_.graph.vectors[op_.relative_bias], heads_, block.head(query), position, seen, first);
    const int count = seen.end - seen.start;
    const float scale = op_.softcap != 0 ? op_.softcap : op_.scale;
    if (op_.softcap != 0) {
      device_.kernels.combine(
          {.input = {first}, .activation = Activation::kTanh, .output = first, .rows = 1, .columns = count});
    }
    const auto [largest, sum] = device_.kernels.softmax(row, span, scale);
    if (op_.sinks != kAbsent) {
      const float sink = std::exp(device_.vector(op_.sinks)[block.head(query)] - largest * scale);
      multiply_by(sum / (sum + sink), first, count);
    }
  }

  // Writes one of `pieces` runs of each head's output.
  void mix(const Block& block, FloatRows vectors, float* scores, int piece = 0, int pieces = 1) const {
    for (int q = 0; q < block.queries; ++q) weigh(block, q, scores + q * block.stride);
    const auto bound = [&](int index) { return ceil_div(head_size_, kPanelWidth) * index / pieces; };
    block.cache.mix(device_.kernels, block.first_head / group_, block.keys.start, block.keys.end,
                    {scores + (block.keys.start - block.origin), block.stride, block.queries}, vectors, bound(piece),
                    bound(piece + 1));
    const int first = bound(piece) * kPanelWidth;
    const int count = std::min(bound(piece + 1) * kPanelWidth, head_size_) - first;
    for (int q = 0; q < block.queries; ++q) {
      std::copy_n(vectors.data + q * vectors.stride + first, count,
                  block.frame.row(op_.output, block.row(q)) + block.head(q) * head_size_ + first);
    }
  }

  void attend(const Block& block, float* scratch) const {
    const FloatRows vectors = vectors_in(scratch, block);
    float* scores = scratch + vectors.count * vectors.stride;
    score(block, vectors, scores);
    mix(block, vectors, scores);
  }

  // Each piece of a sum takes the softmax for itself, which spares a barrier.
  void attend_in_pieces(const Frame& frame, int thread, float* scratch) {
    const auto shared_scores = [&](int index) { return device_.staging.as<float>() + index * block_floats_; };
    queue_.drain(thread, [&](int task) {
      const Block block = block_of(frame, task / pieces_);
      score(block, vectors_in(scratch, block), shared_scores(task / pieces_), task % pieces_, pieces_);
    });
    device_.pool.barrier(thread);
    mixing_queue_.drain(thread, [&](int task) {
      const int index = task / column_pieces_ / head_pieces_;
      const Block whole = block_of(frame, index);
      const int piece = task / column_pieces_ % head_pieces_;
      const int first = group_ * piece / head_pieces_;
      const Block block =
          block_of(frame, whole.tile, whole.first_head + first, group_ * (piece + 1) / head_pieces_ - first);
      const FloatRows vectors = vectors_in(scratch, block);
      float* scores = scratch + vectors.count * vectors.stride;
      for (int q = 0; q < block.queries; ++q) {
        const int query = q / block.heads * group_ + first + q % block.heads;
        std::copy_n(shared_scores(index) + query * block.stride, block.keys.end - block.origin,
                    scores + q * block.stride);
      }
      mix(block, vectors, scores, task % column_pieces_, column_pieces_);
    });
  }

  Attention op_;
  const CacheLayout& layout_;
  int head_size_;
  int heads_;
  int group_;
  int tile_rows_;
  std::vector<QueryTile> tiles_;
  Sharing sharing_ = Sharing::kTiles;
  TaskQueue queue_;
  TaskQueue mixing_queue_;
  int pieces_ = 1;  ///< of each block's scores
  int column_pieces_ = 1;
  int head_pieces_ = 1;
  std::size_t block_floats_ = 0;  ///< between the blocks' shared scores
};

}  // namespace

std::unique_ptr<Step> make_attention_step(Device& device, const Attention& op, Rows rows) {
  return std::make_unique<AttentionStep>(device, op, rows);
}

}  // namespace strop::cpu

#include "cpu/step.h"

namespace strop::cpu {
namespace {

class CacheWriteStep final : public Step {
 public:
  CacheWriteStep(Device& device, const CacheWrite& op, Rows rows)
      : Step(device, rows), op_(op), layout_(device.graph.caches[op.cache]) {}

  void begin(const Frame& frame) override {
    for (const Segment& segment : frame.segments) {
      KvCache& cache = device_.caches[segment.sequence][op_.cache];
      cache.prepare_writes(device_.pages, segment.position, segment.position + segment.rows);
      device_.reserve_scratch(cache.write_scratch_bytes());
    }
  }

  void run(const Frame& frame, int thread) override {
    const RowRange rows = share_of_rows(frame, thread);
    const RowRange heads = share_of_columns(layout_.heads, thread);
    // Head by head, since neighbouring positions of a head share cache lines.
    for (int head = heads.first; head < heads.last; ++head) {
      const int column = head * layout_.head_size;
      for (int row = rows.first; row < rows.last; ++row) {
        const auto [sequence, position] = frame.places[row];
        device_.caches[sequence][op_.cache].write(device_.kernels, head, position, frame.row(op_.keys, row) + column,
                                                  frame.row(op_.values, row) + column, device_.scratch[thread].data());
      }
    }
  }

  bool keeps_to_own_rows() const override { return true; }

 private:
  CacheWrite op_;
  const CacheLayout& layout_;
};

}  // namespace

std::unique_ptr<Step> make_cache_write_step(Device& device, const CacheWrite& op, Rows rows) {
  return std::make_unique<CacheWriteStep>(device, op, rows);
}

}  // namespace strop::cpu

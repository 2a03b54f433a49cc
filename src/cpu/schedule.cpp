#include "cpu/schedule.h"

#include <algorithm>
#include <cstdlib>

#include "base/system.h"

namespace strop::cpu {
namespace {

int knob(const char* name, int fallback) {
  const char* v = getenv(name);
  return v ? atoi(v) : fallback;
}

// Below this many rows, unpacking weights costs more than it saves.
constexpr int kManyRows = 16;

// The width of task, in panels, that lets the slowest thread finish first; the widest of equals.
int balanced_panels(int panels, int threads, int narrowest, int widest) {
  const auto longest_share = [&](int width) { return ceil_div(ceil_div(panels, width), threads) * width; };
  int best = widest;
  for (int width = widest - 1; width >= narrowest; --width) {
    if (longest_share(width) * 50 < longest_share(best) * 49) best = width;
  }
  return best;
}

// Memory bandwidth is the limit: each weight is read once, in order, and asked for well ahead.
Schedule streaming_schedule(const MatrixLayout& weights, int rows, int threads) {
  const std::size_t kTaskBytes = knob("TB", 48) << 10;
  const std::size_t kAheadBytes = knob("AH", 2048);
  const FormatInfo& format = info(weights.format);
  // A float tile needs several panels to hide the latency of its sums.
  const int narrowest = format.is_float() ? 2 : 1;
  const int widest = std::max(static_cast<int>(kTaskBytes / weights.panel_bytes()), format.is_float() ? 4 : 1);
  const int prefetch = static_cast<int>(kAheadBytes * kBlockDepth / format.block_bytes);
  return {.tile = {format.is_float() ? 6 : 4, kPanelWidth, true, prefetch},
          .block_rows = rows,
          .block_columns = balanced_panels(weights.panels(), threads, narrowest, widest) * kPanelWidth,
          .block_depth = round_up(weights.depth, kBlockDepth),
          .unpack = false};
}

// Arithmetic is the limit: a block of weights stays in half of L2 while every row passes by.
Schedule compute_schedule(const MatrixLayout& weights, int rows, int threads) {
  Schedule schedule = streaming_schedule(weights, rows, threads);
  schedule.tile.columns_outer = knob("CO", 0);
  schedule.tile.rows = knob("TR", schedule.tile.rows);
  schedule.block_columns = balanced_panels(weights.panels(), threads, 2, knob("BP", 4)) * kPanelWidth;
  const int deepest = knob("BD", std::max(static_cast<int>(cache_sizes().l2 / 2 / sizeof(float) / 64), kBlockDepth));
  schedule.block_depth = round_up(ceil_div(weights.depth, ceil_div(weights.depth, deepest)), kBlockDepth);
  schedule.unpack = knob("UN", weights.format != WeightFormat::kF32);
  return schedule;
}

}  // namespace

Schedule default_schedule(const MatrixLayout& weights, int rows, int threads) {
  return rows < kManyRows ? streaming_schedule(weights, rows, threads) : compute_schedule(weights, rows, threads);
}

TaskGrid::TaskGrid(const Schedule& schedule, int rows, int columns)
    : schedule_(schedule),
      rows_(rows),
      columns_(columns),
      row_blocks_(ceil_div(rows, schedule.block_rows)),
      column_blocks_(ceil_div(columns, schedule.block_columns)) {}

TaskGrid::Task TaskGrid::operator[](int index) const {
  const bool by_rows = schedule_.split == Split::kRows;
  const int row = (by_rows ? index / column_blocks_ : index % row_blocks_) * schedule_.block_rows;
  const int column = (by_rows ? index % column_blocks_ : index / row_blocks_) * schedule_.block_columns;
  return {row, std::min(schedule_.block_rows, rows_ - row), column,
          std::min(schedule_.block_columns, columns_ - column)};
}

std::size_t scratch_bytes(const Schedule& schedule) {
  return schedule.unpack ? sizeof(float) * schedule.block_columns * schedule.block_depth : 0;
}

void multiply_block(const Kernels& kernels, WeightFormat format, Product product, const Schedule& schedule,
                    std::byte* scratch) {
  const FormatInfo& weights = info(format);
  const Multiply multiply = kernels.multiply[static_cast<int>(format)];
  const std::size_t blocks = schedule.block_depth / kBlockDepth;
  for (int remaining = product.depth;; product.accumulate = true) {
    product.depth = std::min(remaining, schedule.block_depth);
    multiply(product, schedule.tile, schedule.unpack ? scratch : nullptr);
    remaining -= product.depth;
    if (remaining == 0) return;
    product.input += blocks * kernels.inputs[static_cast<int>(weights.input)].block_bytes;
    product.weights.data +=
        blocks * (weights.is_float() ? kBlockDepth * product.weights.depth_stride : weights.block_bytes);
  }
}

}  // namespace strop::cpu

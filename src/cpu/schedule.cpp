#include "cpu/schedule.h"

#include <algorithm>

#include "base/system.h"

namespace strop::cpu {
namespace {

// Below this many rows, unpacking weights costs more than it saves.
constexpr int kManyRows = 16;
// How far ahead the rows of a row-major matrix are prefetched.
constexpr int kRowsAhead = 16;
// How far ahead packed weights are prefetched where there is arithmetic to do meanwhile.
constexpr std::size_t kFarBytes = 8192;

const TileShapes& shapes() { return kernels().tiles; }
int floats_in_l1() { return static_cast<int>(cache_sizes().l1 / sizeof(float)); }
int floats_in_half_l2() { return static_cast<int>(cache_sizes().l2 / 2 / sizeof(float)); }

// Cuts `size` into equal blocks of at most about `largest`.
int even_block(int size, int largest, int multiple) {
  return round_up(ceil_div(size, ceil_div(size, std::max(largest, 1))), multiple);
}

// The width of task, in panels, that lets the slowest thread finish first; the widest of equals.
int balanced_panels(int panels, int threads, int narrowest, int widest, int step = 1) {
  const auto longest_share = [&](int width) { return ceil_div(ceil_div(panels, width), threads) * width; };
  int best = widest;
  for (int width = widest - step; width >= narrowest; width -= step) {
    if (longest_share(width) * 50 < longest_share(best) * 49) best = width;
  }
  return best;
}

int inputs_in(std::size_t bytes, const FormatInfo& format) {
  return static_cast<int>(bytes * kBlockDepth / format.block_bytes);
}

// Memory bandwidth is the limit: each weight is read once, in order, and asked for well ahead.
Schedule streaming_schedule(const MatrixLayout& weights, int rows, int threads) {
  constexpr std::size_t kTaskBytes = 512U << 10;
  const FormatInfo& format = info(weights.format);
  const bool streams = !format.is_float() && rows <= 2;
  const std::size_t ahead = format.bits == 8 ? shapes().wide_bytes_ahead : shapes().narrow_bytes_ahead;
  // A float tile asks this far ahead in each of its panels. More integer rows read a single stream.
  const int prefetch = inputs_in(format.is_float() ? shapes().float_bytes_ahead
                                 : streams         ? kWeightStreams * ahead
                                                   : kFarBytes,
                                 format);
  const int step = streams ? kWeightStreams : 1;
  // A float tile needs several panels to hide the latency of its sums.
  const int narrowest = format.is_float() ? 2 : step;
  const int widest =
      round_up(std::max(static_cast<int>(kTaskBytes / weights.panel_bytes()), format.is_float() ? 4 : 1), step);
  // With two tasks each, a thread that is held up can be helped. Many threads make many streams by themselves.
  const int shared = std::max(weights.panels() / (2 * threads), threads > 2 ? 1 : widest);
  const int panels = shared < narrowest ? shared
                                        : balanced_panels(weights.panels(), threads, narrowest,
                                                          std::min(widest, shared / step * step), step);
  return {.tile = {format.is_float() ? shapes().float_rows : shapes().integer_rows, kPanelWidth, true, prefetch},
          .block_rows = rows,
          .block_columns = panels * kPanelWidth,
          .block_depth = round_up(weights.depth, kBlockDepth),
          .unpack = false};
}

// Arithmetic is the limit: a block of weights stays in half of L2 while every row passes by.
Schedule compute_schedule(const MatrixLayout& weights, int rows, int threads) {
  constexpr int kWidestPanels = 4;
  Schedule schedule = streaming_schedule(weights, rows, threads);
  const bool floats = info(weights.format).is_float();
  schedule.tile.rows = floats ? shapes().float_rows : shapes().integer_rows;
  schedule.tile.columns = (floats ? shapes().float_panels : shapes().integer_panels) * kPanelWidth;
  schedule.tile.columns_outer = false;
  schedule.tile.prefetch = weights.storage == Storage::kRows
                               ? kRowsAhead
                               : inputs_in(floats ? kFarBytes / 2 : kFarBytes, info(weights.format));
  const int step = floats ? 1 : shapes().integer_panels;
  schedule.block_columns = balanced_panels(weights.panels(), threads, 2, kWidestPanels, step) * kPanelWidth;
  // An unpacked integer weight takes about a third of a float's room.
  const int deepest = floats_in_half_l2() * (floats ? 1 : 3) / (kWidestPanels * kPanelWidth);
  schedule.block_depth = even_block(weights.depth, deepest, floats ? kBlockDepth : kSpanDepth);
  schedule.unpack = weights.format != WeightFormat::kF32 || weights.storage != Storage::kPanels;
  return schedule;
}

int rows_worth_unpacking(const MatrixLayout& weights) {
  // Until then, unpacking a little at a time hides more of the wait for memory than it costs.
  if (!info(weights.format).is_float()) return 6 * kManyRows;
  // Reading by columns transposes the weights again for every three rows.
  if (weights.storage == Storage::kColumns) return 4;
  // Large tiles convert packed weights at little cost, and while more are on their way from memory.
  return weights.storage == Storage::kPanels && shapes().float_panels > 1 ? 3 * kManyRows : kManyRows;
}

// The rows fit one tile, so B is read once, where it lies, a few long rows at a time, while the sums stay in L1.
Schedule one_pass_gemm_schedule(int rows, int columns, int depth, int threads) {
  const int panels = ceil_div(columns, kPanelWidth);
  const int widest = std::min(floats_in_l1() / kPanelWidth / rows, ceil_div(panels, threads));
  const bool cached = std::int64_t{columns} * depth <= floats_in_l1();
  return {.tile = {shapes().float_rows, shapes().float_panels * kPanelWidth, true, kBlockDepth},
          .block_rows = rows,
          .block_columns = even_block(panels, widest, 1) * kPanelWidth,
          .block_depth = cached ? round_up(depth, kBlockDepth) : kBlockDepth,
          .unpack = false};
}

// A tile's rows of A stay in L1 while a packed block of B passes by from L2.
Schedule blocked_gemm_schedule(int rows, int columns, int depth, int threads) {
  const int panels = ceil_div(columns, kPanelWidth);
  const int tile_rows = shapes().float_rows;
  const int tile_panels = shapes().float_panels;
  // With few rows, packing is much of the work, and it runs faster along longer rows of B.
  const int block_depth = even_block(depth, floats_in_l1() / (rows < 64 ? 16 : 8), kBlockDepth);
  const int floats_across = std::max(floats_in_half_l2() / block_depth, kPanelWidth);
  // Six deep rows of A would crowd L1, so a large product takes a tile of half the height and twice the width.
  if (tile_panels == 1 && rows >= 256 && panels >= 8 * threads && tile_rows * block_depth > floats_in_l1() / 2) {
    return {.tile = {tile_rows / 2, 2 * kPanelWidth, false, kRowsAhead},
            .block_rows = even_block(rows, 2048, tile_rows),
            .block_columns = std::max(floats_across / (2 * kPanelWidth), 1) * 2 * kPanelWidth,
            .block_depth = block_depth,
            .unpack = true};
  }
  // Threads that split the rows each pack all of B. Threads that split the columns each read all of A, and write to
  // the same cache lines of C where they meet.
  const bool by_rows = rows / 2 > columns || panels < 2 * threads || rows / threads >= std::min(depth / 2, 128);
  const int column_blocks = round_up(ceil_div(panels, floats_across / kPanelWidth), by_rows ? 1 : threads);
  int block_panels = ceil_div(panels, column_blocks);
  if (column_blocks > threads && block_panels > tile_panels) block_panels -= block_panels % tile_panels;
  // A narrow B is as good as packed already, and its ragged edge should find A still in cache.
  const bool narrow = panels <= 2;
  const int tallest = std::min(ceil_div(rows, threads), narrow ? floats_across : 1024);
  const bool cached = std::int64_t{columns} * depth <= floats_in_l1() / 2;
  return {.tile = {tile_rows, tile_panels * kPanelWidth, false, cached ? 0 : kRowsAhead},
          .block_rows = by_rows ? even_block(rows, tallest, tile_rows) : rows,
          .block_columns = block_panels * kPanelWidth,
          .block_depth = block_depth,
          .unpack = !narrow && !cached,
          .split = by_rows ? Split::kRows : Split::kColumns};
}

}  // namespace

Schedule default_schedule(const MatrixLayout& weights, int rows, int threads) {
  if (weights.storage == Storage::kRows && rows < kManyRows)
    return default_gemm_schedule(rows, weights.columns, weights.depth, threads);
  return (rows < rows_worth_unpacking(weights) ? streaming_schedule : compute_schedule)(weights, rows, threads);
}

Schedule default_gemm_schedule(int rows, int columns, int depth, int threads) {
  // Handing work to another thread takes about as long as this many multiply-adds.
  constexpr double kLeastSharedWork = 2e5;
  if (static_cast<double>(std::max(rows, 4)) * std::max(columns, 8) * depth < kLeastSharedWork) threads = 1;
  const bool one_pass = rows <= shapes().float_rows && columns > (threads - 1) * kPanelWidth;
  Schedule schedule = (one_pass ? one_pass_gemm_schedule : blocked_gemm_schedule)(rows, columns, depth, threads);
  if (threads == 1) schedule.split = Split::kNone;
  return schedule;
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
  return schedule.unpack ? sizeof(float) * schedule.block_columns * round_up(schedule.block_depth, kSpanDepth) : 0;
}

void multiply_block(const Kernels& kernels, WeightFormat format, Product product, const Schedule& schedule,
                    std::byte* scratch) {
  const FormatInfo& weights = info(format);
  const Multiply multiply = kernels.multiply[static_cast<int>(format)];
  const int block_depth = round_up(schedule.block_depth, weights.is_float() ? 1 : kSpanDepth);
  const std::size_t depth = block_depth;
  product.format = &weights;
  const std::size_t input_step = depth * kernels.inputs[static_cast<int>(weights.input)].block_bytes / kBlockDepth;
  const std::size_t weight_step =
      weights.is_float() ? depth * product.weights.depth_stride : depth / kBlockDepth * weights.block_bytes;
  for (int remaining = product.depth;; product.accumulate = true) {
    product.depth = std::min(remaining, block_depth);
    multiply(product, schedule.tile, schedule.unpack ? scratch : nullptr);
    remaining -= product.depth;
    if (remaining == 0) return;
    product.input += input_step;
    product.weights.data += weight_step;
  }
}

}  // namespace strop::cpu

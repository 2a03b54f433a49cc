#include "cpu/gemm.h"

#include <algorithm>

#include "cpu/task_queue.h"

namespace strop::cpu {
namespace {

const std::byte* bytes_of(const float* values) { return reinterpret_cast<const std::byte*>(values); }

// With fewer columns than a vector has lanes, most of each multiply-add would be wasted. Such products run their
// lanes along the depth instead. The shape alone decides, so the other order of summing never depends on a schedule.
bool is_narrow(const Gemm& g) { return g.columns < 8 && g.depth >= 32; }

const float* transposed_b(const Gemm& g, Buffer& buffer) {
  if (g.columns == 1 && g.b_stride == 1) return g.b;
  const std::size_t depth = g.depth;
  buffer.reserve(sizeof(float) * g.columns * depth);
  for (std::size_t k = 0; k < depth; ++k) {
    for (int c = 0; c < g.columns; ++c) buffer.as<float>()[c * depth + k] = g.b[k * g.b_stride + c];
  }
  return buffer.as<float>();
}

// One thread's part of a GEMM.
class Worker {
 public:
  Worker(const Kernels& kernels, const Gemm& problem, const Schedule& schedule, const float* narrow_b)
      : kernels_(kernels), g_(problem), schedule_(schedule), narrow_b_(narrow_b) {}

  /// Whether the scratch memory still holds all of a task's B once the task is done.
  static bool keeps_packed_b(const Gemm& g, const Schedule& schedule) {
    return schedule.unpack && !schedule.tile.columns_outer && g.depth <= schedule.block_depth;
  }

  void run(TaskGrid::Task task) {
    const Panels b{bytes_of(g_.b + task.column), kPanelWidth * sizeof(float), g_.b_stride * sizeof(float)};
    Product product{bytes_of(g_.a + task.row * g_.a_stride),
                    g_.a_stride * sizeof(float),
                    b,
                    g_.c + task.row * g_.c_stride + task.column,
                    g_.c_stride,
                    task.rows,
                    task.columns,
                    g_.depth,
                    false};
    const std::size_t panel_bytes = sizeof(float) * kPanelWidth * g_.depth;
    if (narrow_b_ != nullptr) {
      product.weights = {bytes_of(narrow_b_), panel_bytes, sizeof(float), true};
      return kernels_.dot_products(product);
    }
    thread_local Buffer scratch;
    if (task.column == packed_column_) {
      product.weights = {scratch.data(), panel_bytes, sizeof(float) * kPanelWidth};
      const Tile tile{schedule_.tile.rows, schedule_.tile.columns, false, 0};
      return kernels_.multiply[static_cast<int>(WeightFormat::kF32)](product, tile, nullptr);
    }
    scratch.reserve(scratch_bytes(schedule_));
    multiply_block(kernels_, WeightFormat::kF32, product, schedule_, scratch.data());
    if (keeps_packed_b(g_, schedule_)) packed_column_ = task.column;
  }

 private:
  const Kernels& kernels_;
  const Gemm& g_;
  const Schedule& schedule_;
  const float* narrow_b_;
  int packed_column_ = -1;
};

// Cores differ in speed when they have neighbours. Where it costs no packing, a task is handed out a few tiles of
// rows at a time, so that a faster thread can take over the end of a slower one's share.
int rows_per_piece(const Gemm& g, const Schedule& schedule) {
  constexpr double kLeastWork = 1e5;
  const int rows = std::min(schedule.block_rows, g.rows);
  if (schedule.unpack && !Worker::keeps_packed_b(g, schedule)) return rows;
  const double row_work = static_cast<double>(std::min(schedule.block_columns, g.columns)) * g.depth;
  // 24 rows are whole tiles of most heights.
  return std::min(rows, round_up(std::max(rows / 16, static_cast<int>(kLeastWork / row_work) + 1), 24));
}

}  // namespace

void gemm(const Kernels& kernels, const Gemm& g, const Schedule& schedule, ThreadPool& pool) {
  if (g.rows == 0 || g.columns == 0) return;
  if (g.depth == 0) {
    for (int row = 0; row < g.rows; ++row) std::fill_n(g.c + row * g.c_stride, g.columns, 0.0F);
    return;
  }
  const TaskGrid tasks(schedule, g.rows, g.columns);
  Buffer columns;
  const float* narrow_b = is_narrow(g) ? transposed_b(g, columns) : nullptr;
  if (schedule.split == Split::kNone || tasks.size() == 1 || pool.size() == 1) {
    Worker worker(kernels, g, schedule, narrow_b);
    for (int index = 0; index < tasks.size(); ++index) worker.run(tasks[index]);
    return;
  }

  const int piece_rows = rows_per_piece(g, schedule);
  const int pieces = ceil_div(std::min(schedule.block_rows, g.rows), piece_rows);
  TaskQueue queue(pool.size());
  queue.reset(tasks.size() * pieces);
  pool.run([&](int thread) {
    Worker worker(kernels, g, schedule, narrow_b);
    queue.drain(thread, [&](int index) {
      TaskGrid::Task task = tasks[index / pieces];
      const int skipped = index % pieces * piece_rows;
      if (skipped < task.rows)
        worker.run({task.row + skipped, std::min(piece_rows, task.rows - skipped), task.column, task.columns});
    });
  });
}

}  // namespace strop::cpu

#include "cpu/gemm.h"

#include <algorithm>

#include "cpu/task_queue.h"

namespace strop::cpu {

namespace {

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
  const auto run_task = [&](int index) {
    const TaskGrid::Task task = tasks[index];
    const Panels b{reinterpret_cast<const std::byte*>(g.b + task.column), kPanelWidth * sizeof(float),
                   g.b_stride * sizeof(float)};
    Product product{reinterpret_cast<const std::byte*>(g.a + task.row * g.a_stride),
                    g.a_stride * sizeof(float),
                    b,
                    g.c + task.row * g.c_stride + task.column,
                    g.c_stride,
                    task.rows,
                    task.columns,
                    g.depth,
                    false};
    if (narrow_b != nullptr) {
      product.weights = {reinterpret_cast<const std::byte*>(narrow_b), sizeof(float) * kPanelWidth * g.depth,
                         sizeof(float), true};
      return kernels.dot_products(product);
    }
    thread_local Buffer scratch;
    scratch.reserve(scratch_bytes(schedule));
    multiply_block(kernels, WeightFormat::kF32, product, schedule, scratch.data());
  };
  if (schedule.split == Split::kNone || tasks.size() == 1 || pool.size() == 1) {
    for (int index = 0; index < tasks.size(); ++index) run_task(index);
    return;
  }
  TaskQueue queue(pool.size());
  queue.reset(tasks.size());
  pool.run([&](int thread) { queue.drain(thread, run_task); });
}

}  // namespace strop::cpu

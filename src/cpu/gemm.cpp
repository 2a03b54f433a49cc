#include "cpu/gemm.h"

#include <algorithm>

#include "cpu/task_queue.h"

namespace strop::cpu {

Schedule default_gemm_schedule(int rows, int, int, int) { return {{6, 16, false, 8}, rows, 64, 512, true}; }

void gemm(const Kernels& kernels, const Gemm& g, const Schedule& schedule, ThreadPool& pool) {
  if (g.rows == 0 || g.columns == 0) return;
  if (g.depth == 0) {
    for (int row = 0; row < g.rows; ++row) std::fill_n(g.c + row * g.c_stride, g.columns, 0.0F);
    return;
  }
  const TaskGrid tasks(schedule, g.rows, g.columns);
  const auto run_task = [&](int index) {
    thread_local Buffer scratch;
    scratch.reserve(scratch_bytes(schedule));
    const TaskGrid::Task task = tasks[index];
    const Panels b{reinterpret_cast<const std::byte*>(g.b + task.column), kPanelWidth * sizeof(float),
                   g.b_stride * sizeof(float)};
    multiply_block(kernels, WeightFormat::kF32,
                   {reinterpret_cast<const std::byte*>(g.a + task.row * g.a_stride), g.a_stride * sizeof(float), b,
                    g.c + task.row * g.c_stride + task.column, g.c_stride, task.rows, task.columns, g.depth, false},
                   schedule, scratch.data());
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

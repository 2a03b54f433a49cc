#pragma once

#include "cpu/schedule.h"
#include "cpu/step.h"
#include "cpu/task_queue.h"

namespace strop::cpu {

/// What plain and routed matmuls share. A task sums a block of outputs in the thread's scratch memory, and applies
/// bias, activation, gate and residual on the way out.
class ProjectionStep : public Step {
 protected:
  /// How one projection of some number of rows is cut into tasks.
  struct Cut {
    Schedule schedule;
    TaskGrid tasks;
    std::size_t sums_bytes;

    std::size_t scratch_bytes() const { return 2 * sums_bytes + cpu::scratch_bytes(schedule); }
  };

  ProjectionStep(Device& device, const Linear& op, Rows rows);

  const MatrixLayout& layout(Affine weights) const { return device_.matrices[weights.matrix].layout; }
  Cut cut(const Projection& projection, int rows, int threads) const;
  /// `scratch` holds depth_ floats.
  void encode(const float* values, std::byte* scratch, std::byte* out) const;
  /// Sums a task's products. `input` is the encoded row 0. The caller adds where the result goes, and combines it.
  Combination multiply(const Projection& projection, int expert, const Cut& cut, const TaskGrid::Task& task,
                       const std::byte* input, std::byte* scratch) const;

  Linear op_;
  int depth_;
  InputKernels encoder_;
  std::size_t input_stride_;
  TaskQueue queue_;
};

}  // namespace strop::cpu

#include "cpu/projection_step.h"

#include <algorithm>

namespace strop::cpu {

ProjectionStep::ProjectionStep(Device& device, const Linear& op, Rows rows)
    : Step(device, rows),
      op_(op),
      depth_(layout(op.projections[0].main).depth),
      encoder_(device.kernels.inputs[static_cast<int>(info(layout(op.projections[0].main).format).input)]),
      // An odd number of cache lines, so that a tile's rows never compete for the same cache sets.
      input_stride_((ceil_div(ceil_div(depth_, kBlockDepth) * encoder_.block_bytes, kCacheLine) | 1) * kCacheLine),
      queue_(device.pool.size()) {}

ProjectionStep::Cut ProjectionStep::cut(const Projection& projection, int rows, int threads) const {
  const MatrixLayout weights = layout(projection.main).one_expert();
  const Schedule schedule = device_.schedules.choose(weights, rows, threads);
  return {schedule, TaskGrid(schedule, rows, weights.columns),
          sizeof(float) * std::min(rows, schedule.block_rows) * schedule.block_columns};
}

void ProjectionStep::encode(const float* values, std::byte* scratch, std::byte* out) const {
  if (op_.norm) {
    auto* normed = reinterpret_cast<float*>(scratch);
    normalize(*op_.norm, values, depth_, normed);
    values = normed;
  }
  encoder_.encode(values, depth_, out);
}

Combination ProjectionStep::multiply(const Projection& projection, int expert, const Cut& cut,
                                     const TaskGrid::Task& task, const std::byte* input, std::byte* scratch) const {
  const auto sum = [&](Affine weights, std::byte* target) {
    if (weights.matrix == kAbsent) return Operand{};
    const MatrixLayout& matrix = layout(weights);
    Panels panels = device_.matrices[weights.matrix].experts[expert];
    panels.data += task.column / kPanelWidth * panels.panel_stride;
    const int columns = matrix.storage == Storage::kPanels ? round_up(task.columns, kPanelWidth) : task.columns;
    auto* sums = reinterpret_cast<float*>(target);
    const std::size_t stride = cut.schedule.block_columns;
    multiply_block(
        device_.kernels, matrix.format,
        {input + task.row * input_stride_, input_stride_, panels, sums, stride, task.rows, columns, depth_, false},
        cut.schedule, scratch + 2 * cut.sums_bytes);
    return Operand{sums, stride};
  };
  const auto bias = [&](Affine weights) -> const float* {
    if (weights.bias == kAbsent) return nullptr;
    return device_.vector(weights.bias) + static_cast<std::size_t>(expert) * layout(weights).columns + task.column;
  };
  return {.input = sum(projection.main, scratch),
          .bias = bias(projection.main),
          .activation = projection.activation,
          .factor = sum(projection.factor, scratch + cut.sums_bytes),
          .factor_bias = bias(projection.factor),
          .rows = task.rows,
          .columns = task.columns};
}

}  // namespace strop::cpu

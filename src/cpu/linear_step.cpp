#include <algorithm>

#include "cpu/schedule.h"
#include "cpu/step.h"
#include "cpu/task_queue.h"

namespace strop::cpu {
namespace {

// Up to this many rows, every thread encodes the input for itself, which is quicker than a barrier.
constexpr int kPrivateRows = 2;

// A matmul with everything fused into it. A task sums a block of outputs in the thread's scratch memory, and
// applies bias, activation, gate and residual on the way out.
class LinearStep final : public Step {
 public:
  LinearStep(Device& device, const Linear& op, Rows rows)
      : Step(device, rows),
        op_(op),
        depth_(device.graph.values[op.input].width),
        encoder_(device.kernels.inputs[static_cast<int>(info(layout(op.projections[0].main).format).input)]),
        // An odd number of cache lines, so that a tile's rows never compete for the same cache sets.
        input_stride_((ceil_div(ceil_div(depth_, kBlockDepth) * encoder_.block_bytes, kCacheLine) | 1) * kCacheLine),
        parts_(op.projections.size()),
        queue_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    const int rows = count_rows(frame);
    if (rows != planned_rows_) plan(rows);
    queue_.reset(tasks_);
  }

  void run(const Frame& frame, int thread) override {
    std::byte* scratch = device_.scratch[thread].data();
    const bool shared = planned_rows_ > kPrivateRows;
    std::byte* input = shared ? device_.staging.data() : scratch + input_offset_;
    encode(frame, shared ? share_of_rows(frame, thread) : RowRange{0, planned_rows_}, scratch, input);
    if (shared) device_.pool.barrier();
    queue_.drain(thread, [&](int task) {
      std::size_t index = 0;
      for (; task >= parts_[index].tasks.size(); ++index) task -= parts_[index].tasks.size();
      run_task(frame, op_.projections[index], parts_[index], task, input, scratch);
    });
  }

 private:
  struct Part {
    Schedule schedule;
    TaskGrid tasks;
    std::size_t sums_bytes;
  };

  const MatrixLayout& layout(Affine weights) const { return device_.matrices[weights.matrix].layout; }

  void plan(int rows) {
    planned_rows_ = 0;
    tasks_ = 0;
    // Scratch holds a normed row while encoding, then a task's sums and unpacked weights.
    input_offset_ = round_up(depth_ * sizeof(float), kCacheLine);
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const MatrixLayout& weights = layout(op_.projections[i].main);
      Part& part = parts_[i];
      part.schedule = device_.schedules.choose(weights, rows, device_.pool.size());
      part.tasks = TaskGrid(part.schedule, rows, weights.columns);
      part.sums_bytes = sizeof(float) * std::min(rows, part.schedule.block_rows) * part.schedule.block_columns;
      tasks_ += part.tasks.size();
      input_offset_ = std::max(input_offset_, 2 * part.sums_bytes + scratch_bytes(part.schedule));
    }
    device_.reserve_scratch(input_offset_ + kPrivateRows * input_stride_);
    device_.staging.reserve(rows * input_stride_);
    planned_rows_ = rows;
  }

  void encode(const Frame& frame, RowRange range, std::byte* scratch, std::byte* out) const {
    for (int row = range.first; row < range.last; ++row) {
      const float* values = frame.row(op_.input, row);
      if (op_.norm) {
        auto* normed = reinterpret_cast<float*>(scratch);
        normalize(*op_.norm, values, depth_, normed);
        values = normed;
      }
      encoder_.encode(values, depth_, out + row * input_stride_);
    }
  }

  void run_task(const Frame& frame, const Projection& projection, const Part& part, int index, const std::byte* input,
                std::byte* scratch) const {
    const Schedule& schedule = part.schedule;
    const TaskGrid::Task task = part.tasks[index];

    const auto multiply = [&](Affine weights, std::byte* target) {
      if (weights.matrix == kAbsent) return Operand{};
      const MatrixLayout& matrix = layout(weights);
      Panels panels = device_.matrices[weights.matrix].panels;
      panels.data += task.column / kPanelWidth * panels.panel_stride;
      const int columns = matrix.storage == Storage::kPanels ? round_up(task.columns, kPanelWidth) : task.columns;
      auto* sums = reinterpret_cast<float*>(target);
      const std::size_t stride = schedule.block_columns;
      multiply_block(
          device_.kernels, matrix.format,
          {input + task.row * input_stride_, input_stride_, panels, sums, stride, task.rows, columns, depth_, false},
          schedule, scratch + 2 * part.sums_bytes);
      return Operand{sums, stride};
    };
    const auto bias = [&](Affine weights) {
      return weights.bias == kAbsent ? nullptr : device_.vector(weights.bias) + task.column;
    };
    device_.kernels.combine({.input = multiply(projection.main, scratch),
                             .bias = bias(projection.main),
                             .activation = projection.activation,
                             .factor = multiply(projection.factor, scratch + part.sums_bytes),
                             .factor_bias = bias(projection.factor),
                             .addend = frame.operand(projection.addend, task.row, task.column),
                             .output = frame.row(projection.output, task.row) + task.column,
                             .output_stride = frame.slots[projection.output].width,
                             .rows = task.rows,
                             .columns = task.columns});
  }

  Linear op_;
  int depth_;
  InputKernels encoder_;
  std::size_t input_stride_;
  std::vector<Part> parts_;
  int planned_rows_ = 0;
  int tasks_ = 0;
  std::size_t input_offset_ = 0;
  TaskQueue queue_;
};

}  // namespace

std::unique_ptr<Step> make_linear_step(Device& device, const Linear& op, Rows rows) {
  return std::make_unique<LinearStep>(device, op, rows);
}

}  // namespace strop::cpu

#include <algorithm>

#include "cpu/projection_step.h"

namespace strop::cpu {
namespace {

// Up to this many rows, every thread encodes the input for itself, which is quicker than a barrier.
constexpr int kPrivateRows = 2;

// A matmul with everything fused into it.
class LinearStep final : public ProjectionStep {
 public:
  LinearStep(Device& device, const Linear& op, Rows rows) : ProjectionStep(device, op, rows) {}

  void begin(const Frame& frame) override {
    const int rows = count_rows(frame);
    if (rows != planned_rows_) plan(rows);
    queue_.reset(tasks_);
  }

  void run(const Frame& frame, int thread) override {
    std::byte* scratch = device_.scratch[thread].data();
    const bool shared = planned_rows_ > kPrivateRows;
    std::byte* input = shared ? device_.staging.data() : scratch + input_offset_;
    const RowRange range = shared ? share_of_rows(frame, thread) : RowRange{0, planned_rows_};
    for (int row = range.first; row < range.last; ++row)
      encode(frame.row(op_.input, row), scratch, input + row * input_stride_);
    if (shared) device_.pool.barrier(thread);
    queue_.drain(thread, [&](int number) {
      std::size_t index = 0;
      for (; number >= cuts_[index].tasks.size(); ++index) number -= cuts_[index].tasks.size();
      const Projection& projection = op_.projections[index];
      const TaskGrid::Task task = cuts_[index].tasks[number];
      Combination result = multiply(projection, 0, cuts_[index], task, input, scratch);
      result.addend = frame.operand(projection.addend, task.row, task.column);
      result.output = frame.row(projection.output, task.row) + task.column;
      result.output_stride = frame.slots[projection.output].width;
      device_.kernels.combine(result);
    });
  }

  Division division() const override { return {tasks_, planned_rows_ > kPrivateRows ? 1 : 0}; }

 private:
  void plan(int rows) {
    planned_rows_ = 0;
    tasks_ = 0;
    cuts_.clear();
    // Scratch holds a normed row while encoding, then a task's sums and unpacked weights.
    input_offset_ = round_up(depth_ * sizeof(float), kCacheLine);
    for (const Projection& projection : op_.projections) {
      cuts_.push_back(cut(projection, rows, device_.pool.size()));
      tasks_ += cuts_.back().tasks.size();
      input_offset_ = std::max(input_offset_, cuts_.back().scratch_bytes());
    }
    device_.reserve_scratch(input_offset_ + kPrivateRows * input_stride_);
    device_.staging.reserve(rows * input_stride_);
    planned_rows_ = rows;
  }

  std::vector<Cut> cuts_;  ///< by projection
  int planned_rows_ = 0;
  int tasks_ = 0;
  std::size_t input_offset_ = 0;
};

}  // namespace

std::unique_ptr<Step> make_linear_step(Device& device, const Linear& op, Rows rows) {
  return std::make_unique<LinearStep>(device, op, rows);
}

}  // namespace strop::cpu

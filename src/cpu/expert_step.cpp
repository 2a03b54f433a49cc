#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/projection_step.h"

namespace strop::cpu {
namespace {

// A routed matmul. The rows' slots are sorted by expert, so that each expert's weights are read once and meet a dense
// block of inputs. The tasks of all experts share one queue.
class ExpertStep final : public ProjectionStep {
 public:
  ExpertStep(Device& device, const Linear& op, Rows rows)
      : ProjectionStep(device, op, rows),
        experts_(layout(op.projections[0].main).experts),
        slots_(device.graph.values[op.routes].width / 2),
        shares_input_(device.graph.values[op.input].width == depth_),
        input_offset_(round_up(depth_ * sizeof(float), kCacheLine)),
        groupings_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    const int rows = count_rows(frame);
    // Every row brings this many experts, which share the threads.
    const int threads = ceil_div(device_.pool.size(), slots_);
    for (int count = static_cast<int>(cuts_.size()); count <= rows; ++count) {
      std::vector<Cut> cuts;
      for (std::size_t index = 0; count != 0 && index < op_.projections.size(); ++index) {
        cuts.push_back(cut(op_.projections[index], count, threads));
        input_offset_ = std::max(input_offset_, cuts.back().scratch_bytes());
      }
      device_.reserve_scratch(input_offset_ + input_stride_);
      cuts_.push_back(std::move(cuts));
    }
    has_one_row_ = rows == 1;
    if (has_one_row_) return queue_.reset(slots_ * tasks_for(1));
    device_.staging.reserve(input_stride_ * rows * slots_);
    for (Grouping& grouping : groupings_) {
      grouping.first_slots.resize(experts_ + 1);
      grouping.next_slots.resize(experts_ + 1);
      grouping.first_tasks.resize(experts_ + 1);
      grouping.places.resize(static_cast<std::size_t>(rows) * slots_);
      grouping.sorted.resize(grouping.places.size());
    }
  }

  void run(const Frame& frame, int thread) override {
    std::byte* scratch = device_.scratch[thread].data();
    if (has_one_row_) return run_one_row(frame, thread, scratch);
    // Each thread sorts for itself, which is quicker than a barrier.
    Grouping& grouping = groupings_[thread];
    group(frame, grouping);
    if (thread == 0) queue_.reset(grouping.first_tasks.back());
    encode_share(frame, grouping, thread, scratch);
    device_.pool.barrier(thread);
    queue_.drain(thread, [&](int number) {
      const auto later = std::ranges::upper_bound(grouping.first_tasks, number);
      const int expert = static_cast<int>(later - grouping.first_tasks.begin()) - 1;
      const int first = grouping.first_slots[expert];
      run_task(frame, expert, std::span(grouping.sorted).subspan(first, grouping.first_slots[expert + 1] - first),
               number - grouping.first_tasks[expert], device_.staging.data() + first * input_stride_, scratch);
    });
  }

  Division division() const override { return {queue_.size(), has_one_row_ ? 0 : 1}; }

 private:
  // A slot's number is row * slots + its index in the row.
  struct alignas(kCacheLine) Grouping {
    std::vector<int> first_slots;  ///< by expert: where its slots begin in `sorted`
    std::vector<int> next_slots;
    std::vector<int> first_tasks;
    std::vector<int> places;  ///< by slot: where it is in `sorted`
    std::vector<int> sorted;
  };

  int tasks_for(int rows) const {
    int tasks = 0;
    for (const Cut& part : cuts_[rows]) tasks += part.tasks.size();
    return tasks;
  }

  // One row's experts all differ, so there is nothing to sort, and each thread encodes what its own tasks read.
  void run_one_row(const Frame& frame, int thread, std::byte* scratch) {
    const int each = tasks_for(1);
    const float* encoded = nullptr;
    queue_.drain(thread, [&](int number) {
      const int slot = number / each;
      const float* input = frame.row(op_.input, 0) + (shares_input_ ? 0 : slot * depth_);
      if (std::exchange(encoded, input) != input) encode(input, scratch, scratch + input_offset_);
      const int expert = static_cast<int>(frame.row(op_.routes, 0)[slots_ + slot]);
      run_task(frame, expert, {&slot, 1}, number % each, scratch + input_offset_, scratch);
    });
  }

  void group(const Frame& frame, Grouping& g) const {
    const int rows = count_rows(frame);
    const auto for_each_slot = [&](const auto& visit) {
      for (int row = 0; row < rows; ++row) {
        const float* chosen = frame.row(op_.routes, row) + slots_;
        for (int index = 0; index < slots_; ++index) visit(row * slots_ + index, static_cast<int>(chosen[index]));
      }
    };
    std::ranges::fill(g.first_slots, 0);
    for_each_slot([&](int /*slot*/, int expert) { ++g.first_slots[expert + 1]; });
    for (int expert = 0; expert < experts_; ++expert)
      g.first_tasks[expert + 1] = g.first_tasks[expert] + tasks_for(g.first_slots[expert + 1]);
    std::partial_sum(g.first_slots.begin(), g.first_slots.end(), g.first_slots.begin());
    std::ranges::copy(g.first_slots, g.next_slots.begin());
    for_each_slot([&](int slot, int expert) { g.sorted[g.places[slot] = g.next_slots[expert]++] = slot; });
  }

  void encode_share(const Frame& frame, const Grouping& g, int thread, std::byte* scratch) const {
    const auto place = [&](int slot) { return device_.staging.data() + g.places[slot] * input_stride_; };
    const std::int64_t count = std::ssize(g.places);
    const int first = static_cast<int>(count * thread / device_.pool.size());
    const int last = static_cast<int>(count * (thread + 1) / device_.pool.size());
    for (int slot = first; slot < last; ++slot) {
      if (shares_input_ && slot != first && slot % slots_ != 0) {
        std::memcpy(place(slot), place(slot - 1), input_stride_);
      } else {
        const std::size_t input = shares_input_ ? slot / slots_ : slot;
        encode(frame.row(op_.input, 0) + input * depth_, scratch, place(slot));
      }
    }
  }

  // `input` holds an encoded row for each of the expert's `slots`.
  void run_task(const Frame& frame, int expert, std::span<const int> slots, int number, const std::byte* input,
                std::byte* scratch) const {
    const std::vector<Cut>& cuts = cuts_[slots.size()];
    std::size_t index = 0;
    for (; number >= cuts[index].tasks.size(); ++index) number -= cuts[index].tasks.size();
    const Projection& projection = op_.projections[index];
    const TaskGrid::Task task = cuts[index].tasks[number];
    Combination result = multiply(projection, expert, cuts[index], task, input, scratch);
    result.rows = 1;
    const std::size_t width = layout(projection.main).columns;
    for (int row = 0; row < task.rows; ++row) {
      const std::size_t offset = slots[task.row + row] * width + task.column;
      if (projection.addend != kAbsent) result.addend = {frame.row(projection.addend, 0) + offset};
      result.output = frame.row(projection.output, 0) + offset;
      device_.kernels.combine(result);
      result.input.data += result.input.stride;
      result.factor.data += result.factor.stride;
    }
  }

  int experts_;
  int slots_;
  bool shares_input_;
  bool has_one_row_ = false;
  std::size_t input_offset_;            ///< in a thread's scratch memory
  std::vector<std::vector<Cut>> cuts_;  ///< by the number of rows that an expert gets, then by projection
  std::vector<Grouping> groupings_;     ///< by thread
};

}  // namespace

std::unique_ptr<Step> make_expert_step(Device& device, const Linear& op, Rows rows) {
  return std::make_unique<ExpertStep>(device, op, rows);
}

}  // namespace strop::cpu

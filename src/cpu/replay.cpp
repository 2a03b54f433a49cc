#include "cpu/replay.h"

#include <algorithm>
#include <chrono>

#include "cpu/barriers.h"
#include "program/cost.h"
#include "program/profile.h"
#include "program/row_order.h"

namespace strop::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// A long run returns to the caller's thread after about this many operations, so that it can be interrupted.
constexpr double kOperationsBetweenPolls = 2e10;

class Replay final : public Executable {
 public:
  Replay(Device& device, Program program) : device_(device), program_(std::move(program)), order_(program_) {
    for (std::size_t id = 0; id < program_.placements.size(); ++id) {
      const Placement& place = program_.placements[id];
      frame_.slots.push_back({nullptr, static_cast<std::size_t>(place.width)});
      if (place.output != kAbsent) outputs_.push_back(static_cast<ValueId>(id));
      if (place.input != kAbsent) inputs_.push_back(static_cast<ValueId>(id));
    }
    const std::vector<int> head_groups = find_head_groups(device.graph, program_);
    std::vector<bool> own_rows;
    double operations = 0;
    for (const Node& node : program_.nodes) {
      if (operations > kOperationsBetweenPolls) {
        region_ends_.push_back(steps_.size());
        operations = 0;
      }
      operations += cost_of(device.graph, node, 0, program_.max_rows, 0, program_.max_last_rows).operations;
      steps_.push_back(make_step(device, node));
      steps_.back()->share_by_heads(head_groups[steps_.size() - 1]);
      own_rows.push_back(steps_.back()->keeps_to_own_rows());
    }
    region_ends_.push_back(steps_.size());
    barrier_before_ = place_barriers(program_, own_rows, head_groups);
  }

  void run(const RunArguments& arguments) override {
    begin(order_.arrange(arguments));
    std::size_t first = 0;
    for (const std::size_t end : region_ends_) {
      poll(arguments);
      if (arguments.profile != nullptr) {
        run_profiled(first, end, *arguments.profile);
      } else {
        run_steps(first, end);
      }
      first = end;
    }
    for (const ValueId id : outputs_) {
      const Placement& place = program_.placements[id];
      if (place.size == 0) continue;
      std::copy_n(frame_.row(id, 0), frame_.last_rows * frame_.slots[id].width, arguments.outputs[place.output]);
    }
  }

  ValueId find_non_finite(const RunArguments& arguments) override {
    begin(order_.arrange(arguments));
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      poll(arguments);
      run_steps(i, i + 1);
      for (const ValueId value : outputs_of(program_.nodes[i].op)) {
        if (device_.graph.values[value].per_key) continue;  // scores hold minus infinity
        const Slot& slot = frame_.slots[value];
        if (!device_.kernels.all_finite(slot.data, slot.width * order_.count(program_.nodes[i].rows))) return value;
      }
    }
    return kAbsent;
  }

 private:
  static void poll(const RunArguments& arguments) {
    if (arguments.poll != nullptr && *arguments.poll) (*arguments.poll)();
  }

  void place_values() {
    device_.arena.reserve(program_.arena_size * sizeof(float));
    if (arena_ == device_.arena.as<float>()) return;
    arena_ = device_.arena.as<float>();
    for (std::size_t id = 0; id < frame_.slots.size(); ++id)
      frame_.slots[id].data = arena_ + program_.placements[id].offset;
  }

  void begin(const RunArguments& arguments) {
    place_values();
    frame_.tokens = arguments.tokens.data();
    frame_.rules = arguments.rules.data();
    frame_.rows = order_.count(Rows::kAll);
    frame_.last_rows = order_.count(Rows::kLast);
    frame_.segments = arguments.segments;
    frame_.places.clear();
    for (const Segment& segment : frame_.segments) {
      device_.reserve_sequence(std::max(segment.sequence, segment.memory));
      for (int row = 0; row < segment.rows; ++row) frame_.places.push_back({segment.sequence, segment.position + row});
    }
    // No op writes an input.
    for (const ValueId id : inputs_)
      frame_.slots[id].data = const_cast<float*>(arguments.inputs[program_.placements[id].input]);
    for (const ValueId id : outputs_) {
      const Placement& place = program_.placements[id];
      if (place.size == 0) frame_.slots[id].data = arguments.outputs[place.output];
    }
    for (const auto& step : steps_) step->begin(frame_);
  }

  void run_steps(std::size_t first, std::size_t end) {
    device_.pool.run([&](int thread) {
      for (std::size_t i = first; i < end; ++i) {
        if (i != first && barrier_before_[i]) device_.pool.barrier(thread);
        steps_[i]->run(frame_, thread);
      }
    });
  }

  void run_profiled(std::size_t first, std::size_t end, Profile& profile) {
    std::vector<Clock::time_point> times(steps_.size() + 1, Clock::now());
    device_.pool.run([&](int thread) {
      for (std::size_t i = first; i < end; ++i) {
        steps_[i]->run(frame_, thread);
        if (i + 1 == end || barrier_before_[i + 1]) device_.pool.barrier(thread);
        if (thread == 0) times[i + 1] = Clock::now();
      }
    });
    for (std::size_t i = first; i < end; ++i) {
      Profile::Entry& entry = add_to_profile(profile, device_.graph, program_.nodes[i], frame_.segments,
                                             std::chrono::duration<double>(times[i + 1] - times[i]).count());
      const auto [tasks, inner_barriers] = steps_[i]->division();
      entry.tasks = entry.calls == 1 ? tasks : std::min(entry.tasks, tasks);
      entry.barriers += inner_barriers + (barrier_before_[i] ? 1 : 0);
    }
  }

  Device& device_;
  Program program_;
  RowOrder order_;
  float* arena_ = nullptr;  ///< where the slots point
  Frame frame_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<bool> barrier_before_;
  std::vector<std::size_t> region_ends_;
};

}  // namespace

std::unique_ptr<Executable> make_replay(Device& device, Program program) {
  return std::make_unique<Replay>(device, std::move(program));
}

}  // namespace strop::cpu

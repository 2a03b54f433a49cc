#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>

#include "cpu/step.h"
#include "cpu/task_queue.h"

namespace strop::cpu {
namespace {

static_assert(Scan::kStripColumns == ScanStrip::kColumns);

// An op that takes each sequence's rows in order. Prompts use the plain recurrence too, so no chunking changes a bit.
class RecurrentStep : public Step {
 public:
  Division division() const override { return {queue_.size()}; }

 protected:
  /// The rows that one sequence has in a run. RowOrder may have moved its last ones to the front.
  struct Stretch {
    RecurrentState* state;
    int state_position;
    int position;
    int rows;
    int first_row;
    int early_rows;
    int first_late_row;

    int row(int index) const { return index < early_rows ? first_row + index : first_late_row + index - early_rows; }
    float* memory() const { return reinterpret_cast<float*>(state->page.get()); }
  };

  RecurrentStep(Device& device, StateId state) : Step(device, Rows::kAll), queue_(device.pool.size()), id_(state) {}

  /// Gives each a state that it shares with no other sequence.
  void find_stretches(const Frame& frame) {
    stretches_.clear();
    int first = 0;
    for (const Segment& segment : frame.segments) {
      RecurrentState& state = device_.states[segment.sequence][id_];
      if (segment.later_rows == 0) {
        stretches_.push_back({&state, 0, segment.position, segment.rows, first, 0, first});
      } else {
        Stretch& whole = *std::ranges::find(stretches_, &state, &Stretch::state);
        whole = {&state, 0, segment.position, segment.rows + whole.rows, first, segment.rows, whole.first_late_row};
      }
      first += segment.rows;
    }
    const std::size_t bytes = device_.graph.states[id_].bytes();
    for (Stretch& stretch : stretches_) {
      if (stretch.position != 0) stretch.state_position = stretch.state->position;
      device_.pages.make_own(stretch.state->page, bytes, [&](std::byte* to, const std::byte* from) {
        if (stretch.position != 0) std::memcpy(to, from, bytes);
      });
    }
  }

  std::vector<Stretch> stretches_;
  TaskQueue queue_;

 private:
  StateId id_;
};

// The state is a ring of the latest inputs, by position.
class ConvolveStep final : public RecurrentStep {
 public:
  ConvolveStep(Device& device, const Convolve& op)
      : RecurrentStep(device, op.state),
        op_(op),
        width_(device.graph.values[op.input].width),
        taps_(static_cast<int>(device.graph.vectors[op.taps].size()) / width_),
        ring_rows_(taps_ - 1 + kUndoRows),
        task_columns_(std::min(round_up(ceil_div(width_, 2 * device.pool.size()), kPanelWidth), kMostColumns)),
        blocks_(ceil_div(width_, task_columns_)) {}

  void begin(const Frame& frame) override {
    find_stretches(frame);
    queue_.reset(static_cast<int>(stretches_.size()) * blocks_);
    device_.reserve_scratch(taps_ * sizeof(const float*));
  }

  void run(const Frame& frame, int thread) override {
    queue_.drain(thread, [&](int task) {
      convolve(frame, stretches_[task / blocks_], task % blocks_ * task_columns_,
               device_.scratch[thread].as<const float*>());
    });
  }

 private:
  // Long runs suit the prefetcher, and the taps and the rows that they meet still stay in L2.
  static constexpr int kMostColumns = 4096;

  void convolve(const Frame& frame, const Stretch& stretch, int column, const float** inputs) const {
    const int columns = std::min(task_columns_, width_ - column);
    const auto in_ring = [&](int index) {
      return stretch.memory() + static_cast<std::size_t>((stretch.position + index) % ring_rows_) * width_ + column;
    };
    const auto input = [&](int index) {
      return index < 0 ? in_ring(index) : frame.row(op_.input, stretch.row(index)) + column;
    };
    for (int index = 0; index < stretch.rows; ++index) {
      float* output = frame.row(op_.output, stretch.row(index)) + column;
      const int count = std::min(taps_, stretch.position + index + 1);
      for (int tap = 0; tap < count; ++tap) inputs[tap] = input(index + 1 - count + tap);
      device_.kernels.convolve(
          {.inputs = inputs,
           .taps = device_.vector(op_.taps) + static_cast<std::size_t>(taps_ - count) * width_ + column,
           .tap_stride = static_cast<std::size_t>(width_),
           .count = count,
           .bias = op_.bias == kAbsent ? nullptr : device_.vector(op_.bias) + column,
           .output = output,
           .columns = columns});
      device_.kernels.combine(
          {.input = {output}, .activation = op_.activation, .output = output, .rows = 1, .columns = columns});
    }
    for (int index = std::max(stretch.rows - ring_rows_, 0); index < stretch.rows; ++index)
      std::copy_n(input(index), columns, in_ring(index));
  }

  Convolve op_;
  int width_;
  int taps_;
  int ring_rows_;
  int task_columns_;
  int blocks_;
};

// A run's last rows are computed on a copy of the matrices, and only noted in the state. The next run applies those
// that its sequence has kept. A rejected draft therefore costs nothing, and the matrices are still read only once.
class ScanStep final : public RecurrentStep {
 public:
  ScanStep(Device& device, const Scan& op)
      : RecurrentStep(device, op.state),
        op_(op),
        layout_(device.graph.states[op.state]),
        key_size_(op.key_size),
        value_size_(device.graph.values[op.values].width / layout_.heads),
        columns_(round_up(value_size_, ScanStrip::kColumns)),
        group_(layout_.heads / (device.graph.values[op.keys].width / op.key_size)),
        rows_(device.pool.size()) {}

  void begin(const Frame& frame) override {
    find_stretches(frame);
    queue_.reset(static_cast<int>(stretches_.size()) * layout_.heads);
    device_.reserve_scratch(sizeof(float) * key_size_ * ScanStrip::kColumns);
    for (std::vector<ScanRow>& rows : rows_) rows.reserve(frame.rows + kUndoRows);
  }

  void run(const Frame& frame, int thread) override {
    if (thread == 0) {
      for (const Stretch& stretch : stretches_) stretch.state->position = stretch.position + lasting_rows(stretch);
    }
    queue_.drain(thread,
                 [&](int task) { scan(frame, stretches_[task / layout_.heads], task % layout_.heads, thread); });
  }

 private:
  static int lasting_rows(const Stretch& stretch) { return stretch.rows <= kUndoRows ? 0 : stretch.rows - 1; }

  ScanRow row_of(const Frame& frame, int row, int head) const {
    constexpr float kLinearFrom = 20;
    const float raw = frame.row(op_.steps, row)[head] + device_.vector(op_.step_bias)[head];
    const float step = raw > kLinearFrom ? raw : std::log1p(std::exp(raw));
    const float log_decay = step * device_.vector(op_.log_decay)[head];
    // Subnormals would slow every later product.
    constexpr float kForgets = -60;
    return {.key = frame.row(op_.keys, row) + head / group_ * key_size_,
            .value = frame.row(op_.values, row) + head * value_size_,
            .decay = log_decay < kForgets ? 0 : std::exp(log_decay),
            .rate = op_.rates == kAbsent ? step : 1 / (1 + std::exp(-frame.row(op_.rates, row)[head])),
            .query = frame.row(op_.queries, row) + head / group_ * key_size_,
            .output = frame.row(op_.output, row) + head * value_size_};
  }

  void scan(const Frame& frame, const Stretch& stretch, int head, int thread) {
    float* matrix = stretch.memory() + head * layout_.head_floats;
    if (stretch.position == 0) std::fill_n(matrix, key_size_ * columns_, 0.0F);
    // A note is what a row added, then its key, then its decay.
    const auto note = [&](int index) { return matrix + key_size_ * columns_ + index * (columns_ + key_size_ + 1); };
    const int noted = stretch.position - stretch.state_position;
    assert(noted >= 0 && noted <= kUndoRows);
    const int lasting = lasting_rows(stretch);
    std::vector<ScanRow>& rows = rows_[thread];
    rows.clear();
    for (int index = 0; index < noted; ++index)
      rows.push_back({.key = note(index) + columns_, .value = note(index), .decay = note(index)[columns_ + key_size_]});
    for (int index = 0; index < stretch.rows; ++index) {
      rows.push_back(row_of(frame, stretch.row(index), head));
      if (index >= lasting) rows.back().added = note(index - lasting);
    }
    const ScanRow* undoable = rows.data() + noted + lasting;

    const bool corrects = op_.rates != kAbsent;
    for (int column = 0; column < value_size_; column += ScanStrip::kColumns) {
      float* strip = matrix + column * key_size_;
      const int columns = std::min(ScanStrip::kColumns, value_size_ - column);
      device_.kernels.scan({strip, strip, key_size_, column, columns, false, rows.data(), noted});
      device_.kernels.scan({strip, strip, key_size_, column, columns, corrects, rows.data() + noted, lasting});
      device_.kernels.scan({strip, device_.scratch[thread].as<float>(), key_size_, column, columns, corrects, undoable,
                            stretch.rows - lasting});
    }
    for (int index = 0; index < stretch.rows - lasting; ++index)
      *std::copy_n(undoable[index].key, key_size_, note(index) + columns_) = undoable[index].decay;
  }

  Scan op_;
  StateLayout layout_;
  std::size_t key_size_;
  int value_size_;
  std::size_t columns_;  ///< the value size in whole strips
  int group_;
  std::vector<std::vector<ScanRow>> rows_;  ///< by thread
};

}  // namespace

std::unique_ptr<Step> make_convolve_step(Device& device, const Convolve& op) {
  return std::make_unique<ConvolveStep>(device, op);
}

std::unique_ptr<Step> make_scan_step(Device& device, const Scan& op) { return std::make_unique<ScanStep>(device, op); }

}  // namespace strop::cpu

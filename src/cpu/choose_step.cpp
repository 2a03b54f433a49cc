#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/step.h"

namespace strop::cpu {
namespace {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

class ChooseStep final : public Step {
 public:
  ChooseStep(Device& device, const Choose& op, Rows rows)
      : Step(device, rows), op_(op), size_(device.graph.values[op.logits].width) {}

  void begin(const Frame& /*frame*/) override { device_.reserve_scratch(sizeof(float) * size_); }

  void run(const Frame& frame, int thread) override {
    const RowRange range = share_of_rows(frame, thread);
    for (int row = range.first; row < range.last; ++row) {
      choose(frame.rules[row], frame.row(op_.logits, row), frame.row(op_.output, row),
             device_.scratch[thread].as<float>());
    }
  }

  bool keeps_to_own_rows() const override { return true; }

 private:
  // A log-softmax subtracts one number from the whole row, so it is applied only to the few scores that are read.
  void choose(const ChoiceRule& rule, float* logits, float* pairs, float* scratch) const {
    if (!device_.kernels.all_finite(logits, size_)) {
      pairs[0] = std::numeric_limits<float>::quiet_NaN();
      return;
    }
    double shift = rule.log_softmax ? log_sum_exp(logits, scratch) : 0;
    penalize_and_ban(rule, {logits, static_cast<std::size_t>(size_)}, shift);
    keep_best(logits, rule.count, pairs);
    if (pairs[0] == kNoScore) return;
    if (rule.renormalize) shift = log_sum_exp(logits, scratch);
    for (int i = 0; i < rule.count; ++i, pairs += 2) pairs[0] = static_cast<float>(pairs[0] - shift);
  }

  double log_sum_exp(const float* logits, float* scratch) const {
    const int best = device_.kernels.argmax(logits, size_);
    std::copy_n(logits, size_, scratch);
    device_.kernels.softmax(scratch, size_, 1);
    return logits[best] - std::log(static_cast<double>(scratch[best]));
  }

  // An insertion sort, which few runs of logits are high enough to enter.
  void keep_best(const float* logits, std::ptrdiff_t count, float* pairs) const {
    constexpr int kRun = 128;
    std::fill_n(pairs, 2 * count, kNoScore);
    const float& worst = pairs[2 * (count - 1)];
    for (int first = 0; first < size_; first += kRun) {
      const int end = std::min(first + kRun, size_);
      if (device_.kernels.maximum(logits + first, end - first) <= worst) continue;
      for (int id = first; id < end; ++id) {
        if (logits[id] <= worst) continue;
        float* place = pairs + 2 * (count - 1);
        for (; place != pairs && place[-2] < logits[id]; place -= 2) std::copy_n(place - 2, 2, place);
        place[0] = logits[id];
        place[1] = static_cast<float>(id);
      }
    }
  }

  Choose op_;
  int size_;
};

}  // namespace

std::unique_ptr<Step> make_choose_step(Device& device, const Choose& op, Rows rows) {
  return std::make_unique<ChooseStep>(device, op, rows);
}

}  // namespace strop::cpu

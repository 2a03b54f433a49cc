#include <algorithm>
#include <limits>

#include "cpu/step.h"

namespace strop::cpu {
namespace {

class RouteStep final : public Step {
 public:
  RouteStep(Device& device, const Route& op, Rows rows)
      : Step(device, rows), op_(op), experts_(device.graph.values[op.logits].width) {}

  void begin(const Frame& /*frame*/) override { device_.reserve_scratch(2 * sizeof(float) * experts_); }

  void run(const Frame& frame, int thread) override {
    const RowRange range = share_of_rows(frame, thread);
    for (int row = range.first; row < range.last; ++row)
      route(frame.row(op_.logits, row), device_.scratch[thread].as<float>(), frame.row(op_.output, row));
  }

  bool keeps_to_own_rows() const override { return true; }

 private:
  void route(const float* logits, float* scores, float* weights) const {
    const Kernels& kernels = device_.kernels;
    const Routing& routing = op_.routing;
    float* chosen = weights + routing.slots;
    // The experts are still read, so they must exist. The weights carry the fault on to the logits.
    if (!kernels.all_finite(logits, experts_)) {
      std::fill_n(weights, routing.slots, std::numeric_limits<float>::quiet_NaN());
      for (int slot = 0; slot < routing.slots; ++slot) chosen[slot] = static_cast<float>(slot);
      return;
    }
    const Activation activation = routing.sigmoid ? Activation::kSigmoid : Activation::kIdentity;
    kernels.combine({.input = {logits}, .activation = activation, .output = scores, .rows = 1, .columns = experts_});
    if (!routing.sigmoid) kernels.softmax(scores, experts_, 1);
    // Without a bias the logits give the same order, and tell apart scores that have rounded to the same value.
    const float* bias = device_.vector(routing.selection_bias);
    float* ranks = scores + experts_;
    kernels.combine(
        {.input = {bias != nullptr ? scores : logits}, .bias = bias, .output = ranks, .rows = 1, .columns = experts_});
    float sum = routing.epsilon;
    for (int slot = 0; slot < routing.slots; ++slot) {
      const int best = kernels.argmax(ranks, experts_);
      ranks[best] = -std::numeric_limits<float>::infinity();
      chosen[slot] = static_cast<float>(best);
      sum += weights[slot] = scores[best];
    }
    const float scale =
        routing.renormalize ? routing.scale / std::max(sum, std::numeric_limits<float>::min()) : routing.scale;
    const float* scales = device_.vector(routing.expert_scales);
    for (int slot = 0; slot < routing.slots; ++slot)
      weights[slot] *= scales != nullptr ? scale * scales[static_cast<int>(chosen[slot])] : scale;
  }

  Route op_;
  int experts_;
};

}  // namespace

std::unique_ptr<Step> make_route_step(Device& device, const Route& op, Rows rows) {
  return std::make_unique<RouteStep>(device, op, rows);
}

}  // namespace strop::cpu

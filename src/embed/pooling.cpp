#include "embed/pooling.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"

namespace strop {
namespace {

void pool_rows(Pooling pooling, std::span<const float> states, std::size_t first, std::span<float> out) {
  const std::size_t width = out.size();
  const std::size_t rows = states.size() / width;
  if (pooling == Pooling::kFirst || pooling == Pooling::kLast) {
    std::ranges::copy(pooling == Pooling::kFirst ? states.first(width) : states.last(width), out.begin());
    return;
  }
  if (pooling == Pooling::kMax) {
    std::ranges::copy(states.first(width), out.begin());
    for (std::size_t row = 1; row < rows; ++row) {
      for (std::size_t i = 0; i < width; ++i) out[i] = std::max(out[i], states[row * width + i]);
    }
    return;
  }
  std::vector<float> weights(rows, 1);
  double total = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    if (pooling == Pooling::kWeightedMean) weights[row] = static_cast<float>(first + row + 1);
    total += weights[row];
  }
  cpu::kernels().multiply[static_cast<int>(WeightFormat::kF32)](
      {.input = reinterpret_cast<const std::byte*>(weights.data()),
       .weights = {std::as_bytes(states).data(), kPanelWidth * sizeof(float), width * sizeof(float)},
       .output = out.data(),
       .rows = 1,
       .columns = static_cast<int>(width),
       .depth = static_cast<int>(rows)},
      {1, kPanelWidth, true, 0}, nullptr);
  const auto divisor = static_cast<float>(pooling == Pooling::kMeanBySqrtLength ? std::sqrt(total) : total);
  for (float& value : out) value /= divisor;
}

// Rows of one width, which each step of a head rewrites.
class HeadRows {
 public:
  HeadRows(const Graph& graph, std::vector<float> values, std::size_t rows)
      : graph_(graph), values_(std::move(values)), rows_(rows) {}

  std::vector<float> take() { return std::move(values_); }

  void operator()(const DenseLayer& layer) {
    const std::size_t depth = width();
    const std::size_t columns = graph_.vectors[layer.weights].size() / depth;
    std::vector<float> sums(rows_ * columns);
    const cpu::Panels weights{.data = reinterpret_cast<const std::byte*>(vector(layer.weights)),
                              .panel_stride = kPanelWidth * depth * sizeof(float),
                              .depth_stride = sizeof(float),
                              .by_columns = true};
    cpu::kernels().multiply[static_cast<int>(WeightFormat::kF32)](
        {.input = reinterpret_cast<const std::byte*>(values_.data()),
         .input_stride = depth * sizeof(float),
         .weights = weights,
         .output = sums.data(),
         .output_stride = columns,
         .rows = static_cast<int>(rows_),
         .columns = static_cast<int>(columns),
         .depth = static_cast<int>(depth)},
        {cpu::kernels().tiles.float_rows, kPanelWidth, true, 0}, nullptr);
    values_ = std::move(sums);
    activate(layer.activation, vector(layer.bias));
  }

  void operator()(const NormParameters& norm) {
    std::vector<float> normed(values_.size());
    const cpu::Normalization parameters{.centered = norm.centered,
                                        .epsilon = norm.epsilon,
                                        .gain = vector(norm.gain),
                                        .bias = vector(norm.bias),
                                        .width = static_cast<int>(width())};
    for (std::size_t at = 0; at < values_.size(); at += width())
      cpu::kernels().normalize(parameters, &values_[at], &normed[at]);
    values_ = std::move(normed);
  }

  void operator()(Activation activation) { activate(activation, nullptr); }

  void operator()(UnitLength /*step*/) {
    for (std::size_t at = 0; at < values_.size(); at += width()) {
      const std::span<float> row(&values_[at], width());
      double squares = 0;
      for (const double value : row) squares += value * value;
      const auto length = static_cast<float>(std::max(std::sqrt(squares), 1e-12));
      for (float& value : row) value /= length;
    }
  }

  void operator()(Shortening shortening) {
    std::vector<float> kept;
    for (std::size_t at = 0; at < values_.size(); at += width())
      kept.insert(kept.end(), &values_[at], &values_[at] + shortening.width);
    values_ = std::move(kept);
  }

 private:
  std::size_t width() const { return values_.size() / rows_; }
  const float* vector(VectorId id) const { return id == kAbsent ? nullptr : graph_.vectors[id].data(); }

  void activate(Activation activation, const float* bias) {
    std::vector<float> results(values_.size());
    cpu::kernels().combine({.input = {values_.data(), width()},
                            .bias = bias,
                            .activation = activation,
                            .output = results.data(),
                            .output_stride = width(),
                            .rows = static_cast<int>(rows_),
                            .columns = static_cast<int>(width())});
    values_ = std::move(results);
  }

  const Graph& graph_;
  std::vector<float> values_;
  std::size_t rows_;
};

}  // namespace

void append_pooled(const ModelGraph& model, std::span<const float> states, std::size_t first, std::vector<float>& out) {
  const std::size_t width = model.dimensions.width;
  for (const Pooling pooling : model.embedder.poolings) {
    out.resize(out.size() + width);
    pool_rows(pooling, states, first, std::span(out).last(width));
  }
}

std::vector<float> run_head(const ModelGraph& model, std::vector<float> values, std::size_t rows, int dimensions) {
  const Embedder& embedder = model.embedder;
  HeadRows head(model.graph, std::move(values), rows);
  for (const HeadStep& step : embedder.head) std::visit(head, step);
  if (dimensions != 0 && dimensions != embedder.width) {
    head(Shortening{dimensions});
    const auto normalizes = [](const HeadStep& step) { return std::holds_alternative<UnitLength>(step); };
    if (std::ranges::any_of(embedder.head, normalizes)) head(UnitLength{});
  }
  return head.take();
}

}  // namespace strop

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/scalar/table.h"
#include "weights/rotation.h"
#include "weights/span.h"

namespace strop::cpu::scalar {
namespace {

constexpr std::size_t kInputBlockBytes = kBlockDepth * sizeof(float);

void copy_floats(const float* row, int depth, std::byte* out) { std::memcpy(out, row, depth * sizeof(float)); }

// The magnitude that may become level 127. The sums are in the order of the vector kernels.
float extent_of(const float* block, bool wide) {
  float extent = 0;
  float sums[kBlockDepth];
  for (int k = 0; k < kBlockDepth; ++k) {
    sums[k] = std::fabs(block[k]);
    extent = std::max({extent, sums[k], wide ? std::fabs(block[k] + block[k ^ 1]) * (127.0F / kMostPairSum) : 0});
  }
  if (wide) return extent;
  for (int half = kBlockDepth / 2; half >= kGroupDepth; half /= 2) {
    for (int k = 0; k < half; ++k) sums[k] += sums[k + half];
  }
  return std::max(extent, std::max(sums[0] + sums[1], sums[2] + sums[3]) * (127.0F / kMostLaneSum));
}

// The scale that a block's extent gives, and the level of a value under it.
struct InputScale {
  explicit InputScale(float extent, float most = 127)
      : step(extent / most), inverse(extent > 0x1p-100F ? most / extent : 0.0F) {}
  float level(float value) const { return std::nearbyint(value * inverse); }

  float step;
  float inverse;
};

// An input is held as the float that the rounding leaves of it, so one loop serves every weight format.
template <bool Rotated, bool Wide>
void round_to_levels(const float* row, int depth, std::byte* bytes) {
  constexpr int kScaleDepth = Rotated ? kSpanDepth : kBlockDepth;
  const int padded = round_up(depth, kBlockDepth);
  auto* out = reinterpret_cast<float*>(bytes);
  std::fill(std::copy_n(row, depth, out), out + padded, 0.0F);
  if (Rotated) rotate(out, depth);
  for (int first = 0; first < depth; first += kScaleDepth) {
    const int last = std::min(first + kScaleDepth, padded);
    float extent = 0;
    for (int k = first; k < last; k += kBlockDepth) extent = std::max(extent, extent_of(out + k, Wide));
    const InputScale scale(extent);
    for (int k = first; k < last; ++k) out[k] = scale.level(out[k]) * scale.step;
  }
  if (Rotated) rotate_back(out, depth);
}

void round_finely(const float* row, int depth, std::byte* bytes) {
  auto* out = reinterpret_cast<float*>(bytes);
  std::fill(std::copy_n(row, depth, out), out + round_up(depth, kBlockDepth), 0.0F);
  for (int first = 0; first < depth; first += kBlockDepth, out += kBlockDepth) {
    float extent = 0;
    for (int k = 0; k < kBlockDepth; ++k) extent = std::max(extent, std::fabs(out[k]));
    const InputScale scale(extent, kMostFineLevel);
    for (int k = 0; k < kBlockDepth; ++k) out[k] = scale.level(out[k]) * scale.step;
  }
}

template <class Weight>
float weight_at(const Panels& weights, int column, int k) {
  const std::size_t column_stride = weights.by_columns ? weights.panel_stride / kPanelWidth : sizeof(Weight);
  const std::byte* panel = weights.data + column / kPanelWidth * weights.panel_stride;
  Weight weight;
  std::memcpy(&weight, panel + k * weights.depth_stride + column % kPanelWidth * column_stride, sizeof weight);
  return to_float(weight);
}

template <class Weight>
void multiply_floats(const Product& p) {
  for (int column = 0; column < p.columns; column += kPanelWidth) {
    const int width = std::min(kPanelWidth, p.columns - column);
    Panels panel = p.weights;
    panel.data += column / kPanelWidth * panel.panel_stride;
    for (int row = 0; row < p.rows; ++row) {
      const auto* input = reinterpret_cast<const float*>(p.input + row * p.input_stride);
      float* output = p.output + row * p.output_stride + column;
      float sums[kPanelWidth]{};
      if (p.accumulate) std::copy_n(output, width, sums);
      for (int k = 0; k < p.depth; ++k) {
        for (int c = 0; c < width; ++c) sums[c] += input[k] * weight_at<Weight>(panel, c, k);
      }
      std::copy_n(sums, width, output);
    }
  }
}

// Unpacking gains nothing here, but callers may count on finding the weights in the scratch memory afterwards.
template <class Weight>
void unpack_and_multiply(const Product& p, Tile /*tile*/, std::byte* scratch) {
  multiply_floats<Weight>(p);
  for (int column = 0; scratch != nullptr && column < p.columns; ++column) {
    float* out =
        reinterpret_cast<float*>(scratch) + column / kPanelWidth * kPanelWidth * p.depth + column % kPanelWidth;
    for (int k = 0; k < p.depth; ++k) out[k * kPanelWidth] = weight_at<Weight>(p.weights, column, k);
  }
}

void multiply_integers(const Product& p, Tile /*tile*/, std::byte* /*scratch*/) {
  for (int column = 0; column < p.columns; column += kPanelWidth) {
    const std::byte* span = p.weights.data + column / kPanelWidth * p.weights.panel_stride;
    for (int first = 0; first < p.depth; first += kSpanDepth, span += p.format->span_bytes()) {
      const int depth = std::min(kSpanDepth, p.depth - first);
      float dense[kSpanDepth][kPanelWidth];
      for (int c = 0; c < kPanelWidth; ++c) {
        float weights[kSpanDepth];
        read_integer_column(*p.format, span, depth, c, weights);
        for (int k = 0; k < depth; ++k) dense[k][c] = weights[k];
      }
      const Panels weights{reinterpret_cast<const std::byte*>(dense), 0, sizeof dense[0]};
      multiply_floats<float>({p.input + first * sizeof(float), p.input_stride, weights, p.output + column,
                              p.output_stride, p.rows, kPanelWidth, depth, p.accumulate || first > 0});
    }
  }
}

}  // namespace

void add_products(Kernels& table) {
  table.inputs[static_cast<int>(InputType::kF32)] = {kInputBlockBytes, copy_floats};
  table.inputs[static_cast<int>(InputType::kNarrow)] = {kInputBlockBytes, round_to_levels<false, false>};
  table.inputs[static_cast<int>(InputType::kWide)] = {kInputBlockBytes, round_to_levels<false, true>};
  table.inputs[static_cast<int>(InputType::kFine)] = {kInputBlockBytes, round_finely};
  table.inputs[static_cast<int>(InputType::kRotatedNarrow)] = {kInputBlockBytes, round_to_levels<true, false>};
  table.inputs[static_cast<int>(InputType::kRotatedWide)] = {kInputBlockBytes, round_to_levels<true, true>};
  table.multiply[static_cast<int>(WeightFormat::kF32)] = unpack_and_multiply<float>;
  table.multiply[static_cast<int>(WeightFormat::kF16)] = unpack_and_multiply<F16>;
  table.multiply[static_cast<int>(WeightFormat::kBF16)] = unpack_and_multiply<BF16>;
  table.dot_products = multiply_floats<float>;
  std::fill(table.multiply + kFloatFormats, table.multiply + kWeightFormats, multiply_integers);
}

}  // namespace strop::cpu::scalar

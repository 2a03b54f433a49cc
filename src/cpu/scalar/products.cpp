#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/scalar/table.h"
#include "weights/integer_blocks.h"

namespace strop::cpu::scalar {
namespace {

constexpr std::size_t kInputBlockBytes = kBlockDepth * sizeof(float);

void copy_floats(const float* row, int depth, std::byte* out) { std::memcpy(out, row, depth * sizeof(float)); }

// An input is held as the float that its integer level stands for, so one loop serves every weight format.
template <int MaxLevel>
void round_to_levels(const float* row, int depth, std::byte* bytes) {
  auto* out = reinterpret_cast<float*>(bytes);
  std::fill(out + depth, out + round_up(depth, kBlockDepth), 0.0F);
  for (int first = 0; first < depth; first += kBlockDepth) {
    const int last = std::min(first + kBlockDepth, depth);
    float largest = 0;
    for (int k = first; k < last; ++k) largest = std::max(largest, std::fabs(row[k]));
    const float inverse = largest > 0x1p-100F ? MaxLevel / largest : 0.0F;
    for (int k = first; k < last; ++k) out[k] = std::nearbyint(row[k] * inverse) * (largest / MaxLevel);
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

template <WeightFormat Format>
void multiply_integers(const Product& p, Tile /*tile*/, std::byte* /*scratch*/) {
  const FormatInfo& format = info(Format);
  for (int column = 0; column < p.columns; column += kPanelWidth) {
    const std::byte* block = p.weights.data + column / kPanelWidth * p.weights.panel_stride;
    for (int first = 0; first < p.depth; first += kBlockDepth, block += format.block_bytes) {
      DenseBlock<float> dense;
      for (int c = 0; c < kPanelWidth; ++c) {
        float weights[kBlockDepth];
        format.read_column(block, c, weights);
        for (int k = 0; k < kBlockDepth; ++k) dense.values[k][c] = weights[k];
      }
      const Panels weights{reinterpret_cast<const std::byte*>(&dense), 0, sizeof dense.values[0]};
      multiply_floats<float>({p.input + first * sizeof(float), p.input_stride, weights, p.output + column,
                              p.output_stride, p.rows, kPanelWidth, kBlockDepth, p.accumulate || first > 0});
    }
  }
}

}  // namespace

void add_products(Kernels& table) {
  table.inputs[static_cast<int>(InputType::kF32)] = {kInputBlockBytes, copy_floats};
  table.inputs[static_cast<int>(InputType::kI16)] = {kInputBlockBytes, round_to_levels<32767>};
  table.inputs[static_cast<int>(InputType::kI8)] = {kInputBlockBytes, round_to_levels<127>};
  table.multiply[static_cast<int>(WeightFormat::kF32)] = unpack_and_multiply<float>;
  table.multiply[static_cast<int>(WeightFormat::kF16)] = unpack_and_multiply<F16>;
  table.multiply[static_cast<int>(WeightFormat::kBF16)] = unpack_and_multiply<BF16>;
  table.dot_products = multiply_floats<float>;
  for_each_integer_block(
      [&]<WeightFormat Format, class>() { table.multiply[static_cast<int>(Format)] = multiply_integers<Format>; });
}

}  // namespace strop::cpu::scalar

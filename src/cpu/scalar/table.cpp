#include "cpu/scalar/table.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace strop::cpu::scalar {
namespace {

float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kIdentity:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return 0.5F * x * (1 + std::erf(x * 0.70710678F));
    case Activation::kGeluTanh:
      return 0.5F * x * (1 + std::tanh(0.79788456F * (x + 0.044715F * x * x * x)));
    case Activation::kTanh:
      return std::tanh(x);
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Activation::kClampedSwish:
      return std::min(x, kSwigluLimit) / (1 + std::exp(-1.702F * std::min(x, kSwigluLimit)));
    case Activation::kClampedLinear:
      return std::clamp(x, -kSwigluLimit, kSwigluLimit) + 1;
  }
  return x;
}

void combine(const Combination& c) {
  for (int row = 0; row < c.rows; ++row) {
    for (int i = 0; i < c.columns; ++i) {
      const auto read = [&](const Operand& operand, const float* bias) {
        const float value = operand.data[row * operand.stride + i];
        return bias != nullptr ? value + bias[i] : value;
      };
      float value = activate(c.activation, read(c.input, c.bias));
      if (c.factor.data != nullptr) value *= read(c.factor, c.factor_bias);
      if (c.addend.data != nullptr) value += read(c.addend, nullptr);
      c.output[row * c.output_stride + i] = value;
    }
  }
}

void normalize(const Normalization& norm, const float* input, float* output) {
  double mean = 0;
  for (int i = 0; norm.centered && i < norm.width; ++i) mean += input[i];
  mean /= norm.width;
  double squares = 0;
  for (int i = 0; i < norm.width; ++i) squares += (input[i] - mean) * (input[i] - mean);
  const double scale = 1 / std::sqrt(squares / norm.width + norm.epsilon);
  for (int i = 0; i < norm.width; ++i) {
    output[i] =
        static_cast<float>((input[i] - mean) * scale * norm.gain[i] + (norm.bias != nullptr ? norm.bias[i] : 0));
  }
}

void rotate(const float* input, const float* angles, int head_size, float* output) {
  const int half = head_size / 2;
  for (int i = 0; i < half; ++i) {
    output[i] = input[i] * angles[i] - input[half + i] * angles[half + i];
    output[half + i] = input[half + i] * angles[i] + input[i] * angles[half + i];
  }
}

void convolve(const Convolution& c) {
  for (int column = 0; column < c.columns; ++column) {
    float sum = c.bias != nullptr ? c.bias[column] : 0;
    for (int tap = 0; tap < c.count; ++tap) sum += c.inputs[tap][column] * c.taps[tap * c.tap_stride + column];
    c.output[column] = sum;
  }
}

void scan(const ScanStrip& strip) {
  for (int column = 0; column < strip.columns; ++column) {
    const int index = strip.first_column + column;
    const float* from = strip.from + column;
    float* to = strip.to + column;
    for (const ScanRow* row = strip.rows; row != strip.rows + strip.count; ++row, from = to) {
      float recalled = 0;
      for (std::size_t k = 0; strip.corrects && k < strip.key_size; ++k)
        recalled += row->key[k] * from[k * ScanStrip::kColumns];
      const float added = (row->value[index] - recalled * row->decay) * row->rate;
      float output = 0;
      for (std::size_t k = 0; k < strip.key_size; ++k) {
        to[k * ScanStrip::kColumns] = from[k * ScanStrip::kColumns] * row->decay + row->key[k] * added;
        if (row->output != nullptr) output += row->query[k] * to[k * ScanStrip::kColumns];
      }
      if (row->added != nullptr) row->added[index] = added;
      if (row->output != nullptr) row->output[index] = output;
    }
  }
}

int argmax(const float* values, int count) {
  return static_cast<int>(std::max_element(values, values + count) - values);
}

float maximum(const float* values, int count) { return values[argmax(values, count)]; }

SoftmaxSum softmax(float* values, int count, float scale) {
  const float largest = maximum(values, count);
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    values[i] = std::exp((values[i] - largest) * scale);
    sum += values[i];
  }
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(values[i] / sum);
  return {largest, static_cast<float>(sum)};
}

bool all_finite(const float* values, std::size_t count) {
  return std::all_of(values, values + count, [](float value) { return std::isfinite(value); });
}

void narrow(const float* values, int count, F16* output) { std::transform(values, values + count, output, to_f16); }

std::uint64_t read(const std::byte* data, std::size_t size, std::size_t /*ahead*/) {
  std::uint64_t checksum = 0;
  for (std::size_t i = 0; i < size; i += sizeof checksum) {
    std::uint64_t word = 0;
    std::memcpy(&word, data + i, sizeof word);
    checksum ^= word;
  }
  return checksum;
}

// Whatever the compiler makes of independent multiply-adds on the baseline ISA.
template <class Input, class Sum>
double peak(std::int64_t rounds) {
  constexpr int kLanes = 32;
  Input inputs[kLanes]{};
  Sum sums[kLanes]{};
  for (std::int64_t round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(inputs));
    for (int i = 0; i < kLanes; ++i) sums[i] += inputs[i] * inputs[i];
  }
  asm volatile("" : : "m"(sums));
  return 2.0 * kLanes * static_cast<double>(rounds);
}

}  // namespace

const Kernels& table() {
  static const Kernels kernels = [] {
    Kernels table{.name = "scalar",
                  .combine = combine,
                  .normalize = normalize,
                  .rotate = rotate,
                  .convolve = convolve,
                  .scan = scan,
                  .softmax = softmax,
                  .maximum = maximum,
                  .argmax = argmax,
                  .all_finite = all_finite,
                  .narrow = narrow,
                  .probes = {read, peak<float, float>, peak<std::int8_t, std::int32_t>}};
    add_products(table);
    add_sparse_kernels(table);
    add_kv_kernels(table);
    return table;
  }();
  return kernels;
}

}  // namespace strop::cpu::scalar

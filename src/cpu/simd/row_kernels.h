#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"
#include "cpu/simd/scan.h"

namespace strop::cpu::simd {

/// The element-wise kernels of a table, over an ISA's Vector.
template <class V>
class RowKernels {
 public:
  static void add_to(Kernels& table) {
    table.combine = combine;
    table.normalize = normalize;
    table.rotate = rotate;
    table.convolve = convolve;
    table.scan = ScanKernel<V>::scan;
    table.softmax = softmax;
    table.maximum = maximum;
    table.argmax = argmax;
    table.all_finite = all_finite;
    table.narrow = narrow;
  }

 private:
  using Floats = typename V::Floats;

  // One vector's worth of a row. The ragged end runs the same arithmetic, so no result depends on its position.
  struct Whole {
    std::size_t index;
    STROP_INLINE Floats load(const float* row) const { return V::load(row + index); }
    STROP_INLINE void store(float* row, Floats value) const { V::store(row + index, value); }
    STROP_INLINE Floats pad(Floats value, float /*filler*/) const { return value; }
  };
  struct Ragged {
    std::size_t index;
    typename V::Mask mask;
    STROP_INLINE Floats load(const float* row) const { return V::load(row + index, mask); }
    STROP_INLINE void store(float* row, Floats value) const { V::store(row + index, value, mask); }
    STROP_INLINE Floats pad(Floats value, float filler) const { return V::select(mask, value, V::all(filler)); }
  };

  template <class Body>
  STROP_INLINE static void for_vectors(std::size_t count, Body body) {
    std::size_t index = 0;
    for (; index + V::kLanes <= count; index += V::kLanes) body(Whole{index});
    if (index < count) body(Ragged{index, V::first(static_cast<int>(count - index))});
  }

  // Results under e^-80 are zero: subnormals would slow the products that follow a softmax.
  STROP_INLINE static Floats exp(Floats x) {
    const Floats bounded = V::at_most(V::at_least(x, V::all(-80)), V::all(88));
    const Floats exponent = V::round(bounded * 1.44269504F);
    // ln 2 in two parts, the first short enough for its product to be exact.
    const Floats rest = V::fma(exponent, V::all(2.12194440e-4F), V::fma(exponent, V::all(-0.693359375F), bounded));
    Floats series = V::fma(rest, V::all(1.0F / 5040), V::all(1.0F / 720));
    series = V::fma(series, rest, V::all(1.0F / 120));
    series = V::fma(series, rest, V::all(1.0F / 24));
    series = V::fma(series, rest, V::all(1.0F / 6));
    series = V::fma(series, rest, V::all(0.5F));
    series = V::fma(series, rest, V::all(1));
    series = V::fma(series, rest, V::all(1));
    return x < -80.0F ? V::all(0) : series * V::power_of_two(exponent);
  }

  // The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun (error under 1e-7).
  STROP_INLINE static Floats normal_cdf(Floats x) {
    const Floats t = 1.0F / V::fma(V::abs(x), V::all(0.3275911F * 0.70710678F), V::all(1));
    Floats series = V::fma(t, V::all(1.061405429F), V::all(-1.453152027F));
    series = V::fma(series, t, V::all(1.421413741F));
    series = V::fma(series, t, V::all(-0.284496736F));
    series = V::fma(series, t, V::all(0.254829592F));
    const Floats tail = 0.5F * series * t * exp(-0.5F * x * x);
    return x < 0.0F ? tail : 1.0F - tail;
  }

  template <Activation Kind>
  STROP_INLINE static Floats activate(Floats x) {
    if constexpr (Kind == Activation::kRelu) return V::at_least(x, V::all(0));
    if constexpr (Kind == Activation::kSilu) return x / (1.0F + exp(-x));
    if constexpr (Kind == Activation::kGelu) return x * normal_cdf(x);
    if constexpr (Kind == Activation::kGeluTanh) {
      // (1 + tanh u) / 2 is the logistic function of 2u.
      return x / (1.0F + exp(x * V::fma(x * x, V::all(-1.59576912F * 0.044715F), V::all(-1.59576912F))));
    }
    if constexpr (Kind == Activation::kTanh) return 2.0F / (1.0F + exp(x * -2.0F)) - 1.0F;
    if constexpr (Kind == Activation::kSigmoid) return 1.0F / (1.0F + exp(-x));
    if constexpr (Kind == Activation::kClampedSwish) {
      const Floats bounded = V::at_most(x, V::all(kSwigluLimit));
      return bounded / (1.0F + exp(bounded * -1.702F));
    }
    if constexpr (Kind == Activation::kClampedLinear)
      return V::at_most(V::at_least(x, V::all(-kSwigluLimit)), V::all(kSwigluLimit)) + 1.0F;
    return x;
  }

  // By value: a store might otherwise alias the fields, and each would be loaded again for every vector.
  template <Activation Kind>
  [[gnu::flatten]] static void combine_with(const Combination c) {
    for (int row = 0; row < c.rows; ++row) {
      for_vectors(c.columns, [&](auto at) {
        const auto read = [&](Operand operand, const float* bias) {
          const Floats value = at.load(operand.data + row * operand.stride);
          return bias != nullptr ? value + at.load(bias) : value;
        };
        Floats value = activate<Kind>(read(c.input, c.bias));
        if (c.factor.data != nullptr) value *= read(c.factor, c.factor_bias);
        if (c.addend.data != nullptr) value += read(c.addend, nullptr);
        at.store(c.output + row * c.output_stride, value);
      });
    }
  }

  static void combine(const Combination& c) {
    switch (c.activation) {
      case Activation::kIdentity:
        return combine_with<Activation::kIdentity>(c);
      case Activation::kRelu:
        return combine_with<Activation::kRelu>(c);
      case Activation::kSilu:
        return combine_with<Activation::kSilu>(c);
      case Activation::kGelu:
        return combine_with<Activation::kGelu>(c);
      case Activation::kGeluTanh:
        return combine_with<Activation::kGeluTanh>(c);
      case Activation::kTanh:
        return combine_with<Activation::kTanh>(c);
      case Activation::kSigmoid:
        return combine_with<Activation::kSigmoid>(c);
      case Activation::kClampedSwish:
        return combine_with<Activation::kClampedSwish>(c);
      case Activation::kClampedLinear:
        return combine_with<Activation::kClampedLinear>(c);
    }
  }

  [[gnu::flatten]] static void normalize(const Normalization& norm, const float* input, float* output) {
    const auto width = static_cast<float>(norm.width);
    Floats sums = V::all(0);
    if (norm.centered) for_vectors(norm.width, [&](auto at) { sums += at.load(input); });
    const float mean = V::sum(sums) / width;
    Floats squares = V::all(0);
    for_vectors(norm.width, [&](auto at) {
      const Floats deviation = at.pad(at.load(input) - mean, 0);
      squares += deviation * deviation;
    });
    const float scale = 1 / __builtin_sqrtf(V::sum(squares) / width + norm.epsilon);
    for_vectors(norm.width, [=, gain = norm.gain, bias = norm.bias](auto at) {
      const Floats value = (at.load(input) - mean) * scale * at.load(gain);
      at.store(output, bias != nullptr ? value + at.load(bias) : value);
    });
  }

  [[gnu::flatten]] static void rotate(const float* input, const float* angles, int head_size, float* output) {
    const int half = head_size / 2;
    for_vectors(half, [&](auto at) {
      const Floats low = at.load(input);
      const Floats high = at.load(input + half);
      const Floats cosine = at.load(angles);
      const Floats sine = at.load(angles + half);
      at.store(output, low * cosine - high * sine);
      at.store(output + half, high * cosine + low * sine);
    });
  }

  [[gnu::flatten]] static void convolve(const Convolution& convolution) {
    for_vectors(convolution.columns, [c = convolution](auto at) {
      Floats sum = c.bias != nullptr ? at.load(c.bias) : V::all(0);
      for (int tap = 0; tap < c.count; ++tap)
        sum = V::fma(at.load(c.inputs[tap]), at.load(c.taps + tap * c.tap_stride), sum);
      at.store(c.output, sum);
    });
  }

  [[gnu::flatten]] static float maximum(const float* values, int count) {
    Floats largest = V::all(values[0]);
    for_vectors(count, [&](auto at) { largest = V::at_least(largest, at.pad(at.load(values), values[0])); });
    return V::maximum(largest);
  }

  static int argmax(const float* values, int count) {
    const float largest = maximum(values, count);
    int index = 0;
    while (index + V::kLanes < count && !V::any_equal(V::load(values + index), V::all(largest))) index += V::kLanes;
    while (index + 1 < count && values[index] != largest) ++index;
    return index;
  }

  [[gnu::flatten]] static SoftmaxSum softmax(float* values, int count, float scale) {
    const float largest = maximum(values, count);
    Floats sums = V::all(0);
    for_vectors(count, [&](auto at) {
      const Floats weight = at.pad(exp((at.load(values) - largest) * scale), 0);
      at.store(values, weight);
      sums += weight;
    });
    const float sum = V::sum(sums);
    const float inverse = 1 / sum;
    for_vectors(count, [&](auto at) { at.store(values, at.load(values) * inverse); });
    return {largest, sum};
  }

  [[gnu::flatten]] static bool all_finite(const float* values, std::size_t count) {
    Floats zeros = V::all(0);
    for_vectors(count, [&](auto at) { zeros += at.load(values) * 0.0F; });
    return V::sum(zeros) == 0;
  }

  static void narrow(const float* values, int count, F16* output) {
    int index = 0;
    for (; index + V::kLanes <= count; index += V::kLanes) V::store(output + index, V::load(values + index));
    for (; index < count; ++index) output[index] = to_f16(values[index]);
  }
};

}  // namespace strop::cpu::simd

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/numeric.h"

namespace strop::cpu {
namespace {

using Floats = std::vector<float>;
constexpr int kWidths[] = {1, 7, 8, 9, 31, 64, 203};

template <class Formula>
Floats tabulate(int count, Formula formula) {
  Floats values;
  for (int i = 0; i < count; ++i) values.push_back(static_cast<float>(formula(i)));
  return values;
}

double activate(Activation activation, double x) {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == Activation::kIdentity) return x;
  if (activation == Activation::kTanh) return std::tanh(x);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

using RowKernels = OnEveryIsa;
STROP_ON_EVERY_ISA(RowKernels);

TEST_P(RowKernels, ActivationsAreAccurateOverTheWholeRangeAndKeepNan) {
  for (const Activation activation :
       {Activation::kRelu, Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kTanh}) {
    for (const float limit : {1.0F, 8.0F, 200.0F, 1e6F}) {
      Floats x = random_floats(random_, 501, limit);
      x.back() = NAN;
      Floats y(501);
      kernels_.combine({.input = {x.data()}, .activation = activation, .output = y.data(), .rows = 1, .columns = 501});
      EXPECT_TRUE(
          close_to(std::span(y).first(500), tabulate(500, [&](int i) { return activate(activation, x[i]); }), 5e-7));
      EXPECT_TRUE(std::isnan(y.back()));
    }
  }
}

TEST_P(RowKernels, CombineAppliesEveryPartInOrder) {
  for (const int width : kWidths) {
    const std::size_t stride = width;
    const Floats x = random_floats(random_, 2 * stride, 3);
    const Floats factor = random_floats(random_, 2 * stride);
    const Floats addend = random_floats(random_, 2 * stride);
    const Floats bias = random_floats(random_, 2 * stride);
    Floats out(2 * stride);
    kernels_.combine({{x.data(), stride},
                      bias.data(),
                      Activation::kSilu,
                      {factor.data(), stride},
                      &bias[width],
                      {addend.data(), stride},
                      out.data(),
                      stride,
                      2,
                      width});
    const auto formula = [&](int i) {
      return activate(Activation::kSilu, x[i] + bias[i % width]) * (factor[i] + bias[width + i % width]) + addend[i];
    };
    EXPECT_TRUE(close_to(out, tabulate(2 * width, formula), 2e-6));
  }
}

TEST_P(RowKernels, NormsMatchFp64AtTheSizeOfRealResiduals) {
  for (const int width : kWidths) {
    for (const bool centered : {false, true}) {
      const Floats x = random_floats(random_, width, 1e5);
      const Floats gain = random_floats(random_, width);
      const Floats bias = random_floats(random_, width);
      Floats out(width);
      kernels_.normalize({centered, 1e8, gain.data(), centered ? bias.data() : nullptr, width}, x.data(), out.data());
      const double mean = centered ? std::accumulate(x.begin(), x.end(), 0.0) / width : 0;
      double variance = 0;
      for (const float value : x) variance += (value - mean) * (value - mean) / width;
      const auto formula = [&](int i) {
        return (x[i] - mean) / std::sqrt(variance + 1e8) * gain[i] + (centered ? bias[i] : 0);
      };
      EXPECT_TRUE(close_to(out, tabulate(width, formula), 2e-6));
    }
  }
}

TEST_P(RowKernels, RotationPairsTheTwoHalves) {
  for (const int half : kWidths) {
    const Floats x = random_floats(random_, 2UL * half);
    const Floats angles = random_floats(random_, 2UL * half);
    Floats out(2UL * half);
    kernels_.rotate(x.data(), angles.data(), 2 * half, out.data());
    const auto formula = [&](int i) {
      return x[i] * angles[i % half] + (i < half ? -x[i + half] : x[i - half]) * angles[half + i % half];
    };
    EXPECT_TRUE(close_to(out, tabulate(2 * half, formula), 1e-6));
  }
}

TEST_P(RowKernels, SoftmaxMatchesFp64AndIgnoresMaskedEnds) {
  for (const int width : kWidths) {
    const Floats x = random_floats(random_, width, 300);
    Floats out = x;
    kernels_.softmax(out.data(), width, 0.125F);
    double sum = 0;
    for (const float value : x) sum += std::exp(value / 8.0);
    EXPECT_TRUE(close_to(out, tabulate(width, [&](int i) { return std::exp(x[i] / 8.0) / sum; }), 2e-6));

    Floats masked(16 + width + 5, -INFINITY);
    std::copy(x.begin(), x.end(), masked.begin() + 16);
    kernels_.softmax(masked.data(), 16 + width + 5, 0.125F);
    EXPECT_TRUE(same_bits(std::span(masked).subspan(16, width), out));
    EXPECT_EQ(masked.front() + masked.back(), 0);
  }
}

TEST_P(RowKernels, ScansFindAValueAtAnyPosition) {
  for (const int width : kWidths) {
    for (int position = 0; position < width; ++position) {
      Floats x(width, -3);
      x[position] = x.back() = -2;
      ASSERT_EQ(kernels_.argmax(x.data(), width), position);
      ASSERT_EQ(kernels_.maximum(x.data(), width), -2);
      ASSERT_TRUE(kernels_.all_finite(x.data(), width));
      x[position] = position % 2 == 0 ? NAN : -INFINITY;
      ASSERT_FALSE(kernels_.all_finite(x.data(), width));
    }
  }
}

// On x86 this holds the portable conversion against the hardware's.
TEST_P(RowKernels, NarrowingAgreesWithToF16) {
  for (const float limit : {1e-7F, 1e-4F, 1.0F, 7e4F}) {
    const Floats x = random_floats(random_, 1003, limit);
    std::vector<F16> halves(x.size());
    kernels_.narrow(x.data(), 1003, halves.data());
    for (std::size_t i = 0; i < x.size(); ++i) ASSERT_EQ(halves[i].bits, to_f16(x[i]).bits) << x[i];
  }
}

}  // namespace
}  // namespace strop::cpu

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/panels.h"
#include "cpu/schedule.h"
#include "support/numeric.h"
#include "support/packed.h"
#include "weights/rotation.h"

namespace strop::cpu {
namespace {

using Floats = std::vector<float>;
constexpr float kGuard = -12345;

// What the scalar table's rounding leaves of each row.
Floats rounded_inputs(Floats values, const MatrixLayout& layout) {
  Floats rounded(round_up(layout.depth, kBlockDepth));
  for (std::size_t first = 0; first < values.size(); first += layout.depth) {
    supported_kernels(0)->inputs[static_cast<int>(info(layout.format).input)].encode(
        &values[first], layout.depth, reinterpret_cast<std::byte*>(rounded.data()));
    std::copy_n(rounded.begin(), layout.depth, &values[first]);
  }
  return values;
}

Floats expected_product(const Floats& input, const Packed& weights) {
  return product_in_fp64(rounded_inputs(input, weights.layout), weights.unpacked(), weights.layout.depth);
}

class Products : public OnEveryIsa {
 protected:
  Floats multiply(const Floats& input, const Packed& weights, const Schedule& schedule) const {
    const MatrixLayout& layout = weights.layout;
    const InputKernels& encoder = kernels_.inputs[static_cast<int>(info(layout.format).input)];
    const std::size_t rows = input.size() / layout.depth;
    const std::size_t input_stride = ceil_div(layout.depth, kBlockDepth) * encoder.block_bytes;
    const Buffer encoded(rows * input_stride);
    for (std::size_t row = 0; row < rows; ++row) {
      encoder.encode(&input[row * layout.depth], layout.depth, encoded.data() + row * input_stride);
    }
    const int columns = layout.format == WeightFormat::kF32 ? layout.columns : layout.panels() * kPanelWidth;
    const std::size_t stride = columns + 1;
    Floats padded(rows * stride, kGuard);
    const Buffer scratch(scratch_bytes(schedule));
    const Panels panels = packed_panels(layout, weights.bytes.data());
    multiply_block(
        kernels_, layout.format,
        {encoded.data(), input_stride, panels, padded.data(), stride, int(rows), columns, layout.depth, false},
        schedule, scratch.data());
    Floats out;
    for (std::size_t row = 0; row < rows; ++row) {
      EXPECT_EQ(padded[row * stride + columns], kGuard);
      out.insert(out.end(), &padded[row * stride], &padded[row * stride + layout.columns]);
    }
    return out;
  }

  Schedule random_schedule(const MatrixLayout& layout) {
    const auto pick = [&](int low, int high) { return random_int(random_, low, high); };
    return {.tile = {pick(1, 10), pick(1, 5) * kPanelWidth, pick(0, 1) == 1, pick(0, 64)},
            .block_columns = layout.panels() * kPanelWidth,
            .block_depth = pick(1, 5) * (info(layout.format).is_float() ? kBlockDepth : 5 * kBlockDepth),
            .unpack = pick(0, 1) == 1};
  }
};
STROP_ON_EVERY_ISA(Products);

TEST_P(Products, MatchFp64AndKeepTheirBitsOnEverySchedule) {
  // The many affine formats share their kernels, so each is tried only once.
  constexpr int kNamed = static_cast<int>(WeightFormat::kFirstAffine);
  for (int trial = -8 * kNamed; trial < kWeightFormats; ++trial) {
    const auto format = static_cast<WeightFormat>(trial < 0 ? -trial % kNamed : trial);
    const int most_depth = info(format).is_float() ? 140 : 3 * kSpanDepth;
    const MatrixLayout layout{format, random_int(random_, 1, 70), random_int(random_, 1, most_depth)};
    const std::size_t rows = random_int(random_, 1, 14);
    SCOPED_TRACE(testing::Message() << info(layout.format).name << " " << rows << "x" << layout.columns << "x"
                                    << layout.depth);
    const Packed weights(random_, layout);
    Floats input = random_floats(random_, rows * layout.depth);
    if (trial % 2 == 0) input[random_() % input.size()] = 30;

    const Floats out = multiply(input, weights, random_schedule(layout));
    ASSERT_TRUE(close_to(out, expected_product(input, weights), 5e-6));
    ASSERT_TRUE(same_bits(multiply(input, weights, random_schedule(layout)), out));
    const Floats last_row(input.end() - layout.depth, input.end());
    ASSERT_TRUE(same_bits(multiply(last_row, weights, random_schedule(layout)), std::span(out).last(layout.columns)));
  }
}

TEST_P(Products, OneRowInLongStreamsGivesTheBitsOfABatch) {
  for (const WeightFormat format : {WeightFormat::kQ8, WeightFormat::kQ8_0, WeightFormat::kQ4, WeightFormat::kQ2_K}) {
    for (int spare = 0; spare < kWeightStreams; ++spare) {
      const MatrixLayout layout{format, (3 * kWeightStreams + spare) * kPanelWidth, 300};
      const Packed weights(random_, layout);
      const Floats input = random_floats(random_, 2UL * layout.depth);
      Schedule whole_width = random_schedule(layout);
      whole_width.block_columns = layout.columns;
      whole_width.unpack = false;
      const Floats batch = multiply(input, weights, random_schedule(layout));
      const Floats alone = multiply(Floats(input.begin(), input.begin() + layout.depth), weights, whole_width);
      ASSERT_TRUE(same_bits(alone, std::span(batch).first(layout.columns))) << info(format).name << " " << spare;
    }
  }
}

TEST_P(Products, FloatsReadInPlaceGiveTheBitsOfPackedOnes) {
  for (int trial = 0; trial < 120; ++trial) {
    const auto format = static_cast<WeightFormat>(trial % 3);
    const bool by_columns = trial % 2 == 0;
    const int columns = by_columns ? random_int(random_, 1, 50) : random_int(random_, 1, 5) * kPanelWidth;
    const MatrixLayout layout{format, columns, random_int(random_, 1, 100)};
    const std::size_t depth = layout.depth;
    const int rows = random_int(random_, 1, 8);
    const Packed packed(random_floats(random_, columns * depth), layout);
    const Floats input = random_floats(random_, rows * depth);

    // One byte off alignment, as tensors in a file may be.
    const std::size_t size = info(format).element_bytes();
    std::vector<std::byte> file(1 + columns * depth * size);
    for (std::size_t c = 0; c < std::size_t(columns); ++c) {
      for (std::size_t k = 0; k < depth; ++k) {
        const std::byte* element =
            packed.bytes.data() + c / kPanelWidth * layout.panel_bytes() + (k * kPanelWidth + c % kPanelWidth) * size;
        std::copy_n(element, size, &file[1 + (by_columns ? c * depth + k : k * columns + c) * size]);
      }
    }
    const Panels panels{&file[1], kPanelWidth * size * (by_columns ? depth : 1), size * (by_columns ? 1 : columns),
                        by_columns};
    const Schedule schedule = random_schedule(layout);
    const Buffer scratch(scratch_bytes(schedule));
    Floats out(std::size_t(rows) * columns);
    multiply_block(kernels_, format,
                   {reinterpret_cast<const std::byte*>(input.data()), depth * sizeof(float), panels, out.data(),
                    std::size_t(columns), rows, columns, layout.depth, false},
                   schedule, scratch.data());
    ASSERT_TRUE(same_bits(out, multiply(input, packed, schedule))) << "trial " << trial;
  }
}

TEST_P(Products, DotProductsMatchFp64) {
  for (int columns = 1; columns < 8; ++columns) {
    const std::size_t depth = random_int(random_, 1, 100);
    const int rows = random_int(random_, 1, 9);
    const Floats input = random_floats(random_, rows * depth);
    const Floats weights = random_floats(random_, columns * depth);
    const Panels panels{std::as_bytes(std::span(weights)).data(), kPanelWidth * depth * sizeof(float), sizeof(float),
                        true};
    Floats out(std::size_t(rows) * columns);
    kernels_.dot_products({std::as_bytes(std::span(input)).data(), depth * sizeof(float), panels, out.data(),
                           std::size_t(columns), rows, columns, int(depth), false});
    EXPECT_TRUE(close_to(out, product_in_fp64(input, weights, depth), 5e-6)) << columns;
  }
}

TEST_P(Products, Q8_0MatchesFp64OnUnroundedInputs) {
  for (int trial = 0; trial < 40; ++trial) {
    const MatrixLayout layout{WeightFormat::kQ8_0, random_int(random_, 1, 100), random_int(random_, 1, 140)};
    const Packed weights(random_floats(random_, std::size_t(layout.columns) * layout.depth), layout);
    const Floats input = random_floats(random_, std::size_t(random_int(random_, 1, 14)) * layout.depth);
    ASSERT_TRUE(close_to(multiply(input, weights, random_schedule(layout)),
                         product_in_fp64(input, weights.unpacked(), layout.depth), 1e-4));
  }
}

// Inputs of one size and sign make the largest sums that any rounding allows.
TEST_P(Products, ExtremeLevelsDoNotSaturate) {
  for (int index = kFloatFormats; index < kWeightFormats; ++index) {
    const MatrixLayout layout{static_cast<WeightFormat>(index), 16, kSpanDepth};
    const FormatInfo& format = info(layout.format);
    const auto by_level = [&](int a, int b) { return level_of(format, a) < level_of(format, b); };
    std::vector<int> codes(1U << format.bits);
    std::iota(codes.begin(), codes.end(), 0);
    const auto [lowest, highest] = std::ranges::minmax(codes, by_level);
    Span span = random_span(random_, format);
    for (int c = 0; c < kPanelWidth; ++c) std::ranges::fill(span.codes[c], c % 2 == 0 ? lowest : highest);
    const Packed weights(random_, layout);
    store_span(format, span, layout.depth, weights.bytes.data());
    Floats input(2UL * kSpanDepth, 1);
    std::fill_n(input.begin(), kSpanDepth, -1);
    if (format.is_rotated()) rotate_back(input.data(), 2 * kSpanDepth);
    EXPECT_TRUE(close_to(multiply(input, weights, random_schedule(layout)), expected_product(input, weights), 2e-5))
        << format.name;
  }
}

TEST(InputRounding, LosesLittleAndLessOnceAnOutlierIsRotated) {
  std::mt19937 random(1);
  Floats input = random_floats(random, 960);
  const auto error = [&](WeightFormat format) {
    const Floats rounded = rounded_inputs(input, {format, 16, 960});
    double squares = 0;
    for (std::size_t k = 0; k < input.size(); ++k) squares += std::pow(rounded[k] - input[k], 2);
    return squares / std::inner_product(input.begin(), input.end(), input.begin(), 0.0);
  };
  using enum WeightFormat;
  for (const WeightFormat format : {kQ8, kQ4, kIQ4_NL, kQ4_0}) EXPECT_LT(error(format), 1.2e-4) << info(format).name;
  EXPECT_LT(error(kQ8_0), 1e-8);
  for (int k = 0; k < 960; k += 64) input[k] *= 20;
  EXPECT_LT(error(kQ4), 0.7 * error(kQ4_0));
}

TEST_P(Products, NeverHideANonFiniteInput) {
  for (int format = 0; format < kWeightFormats; ++format) {
    const MatrixLayout layout{static_cast<WeightFormat>(format), 16, 40};
    const Packed weights(random_, layout);
    for (const float poison : {NAN, INFINITY}) {
      Floats input = random_floats(random_, 40);
      input[random_int(random_, 0, 39)] = poison;
      for (const float value : multiply(input, weights, random_schedule(layout))) ASSERT_FALSE(std::isfinite(value));
    }
    EXPECT_EQ(multiply(Floats(40, 0), weights, random_schedule(layout)), Floats(16, 0));
  }
}

}  // namespace
}  // namespace strop::cpu

#include <cmath>

#include "cpu/panels.h"
#include "cpu/schedule.h"
#include "support/numeric.h"
#include "support/packed.h"

namespace strop::cpu {
namespace {

using Floats = std::vector<float>;
constexpr float kGuard = -12345;

// A block with a value of 1 and whole levels elsewhere passes through 8-bit rounding unchanged.
Floats exactly_encodable(Floats values, int depth) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = i % depth % kBlockDepth == 0 ? 1 : std::round(values[i] * 127) / 127;
  }
  return values;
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
            .block_depth = pick(1, 5) * kBlockDepth,
            .unpack = pick(0, 1) == 1};
  }
};
STROP_ON_EVERY_ISA(Products);

TEST_P(Products, MatchFp64AndKeepTheirBitsOnEverySchedule) {
  for (int trial = 0; trial < 40 * kWeightFormats; ++trial) {
    const MatrixLayout layout{static_cast<WeightFormat>(trial % kWeightFormats), random_int(random_, 1, 100),
                              random_int(random_, 1, 140)};
    const std::size_t rows = random_int(random_, 1, 14);
    SCOPED_TRACE(testing::Message() << info(layout.format).name << " " << rows << "x" << layout.columns << "x"
                                    << layout.depth);
    const Packed weights(random_floats(random_, std::size_t(layout.columns) * layout.depth), layout);
    Floats input = random_floats(random_, rows * layout.depth);
    const InputType type = info(layout.format).input;
    if (type == InputType::kI8) input = exactly_encodable(input, layout.depth);

    const Floats out = multiply(input, weights, random_schedule(layout));
    ASSERT_TRUE(
        close_to(out, product_in_fp64(input, weights.unpacked(), layout.depth), type == InputType::kI16 ? 1e-4 : 5e-6));
    ASSERT_TRUE(same_bits(multiply(input, weights, random_schedule(layout)), out));
    const Floats last_row(input.end() - layout.depth, input.end());
    ASSERT_TRUE(same_bits(multiply(last_row, weights, random_schedule(layout)), std::span(out).last(layout.columns)));
  }
}

TEST_P(Products, OneRowInLongStreamsGivesTheBitsOfABatch) {
  for (const WeightFormat format : kIntegerFormats) {
    for (int spare = 0; spare < kWeightStreams; ++spare) {
      const MatrixLayout layout{format, (3 * kWeightStreams + spare) * kPanelWidth, 150};
      const Packed weights(random_floats(random_, std::size_t(layout.columns) * layout.depth), layout);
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

TEST_P(Products, RoundInputsAsTheScalarTableDoes) {
  const MatrixLayout layout{WeightFormat::kQ4, 32, 77};
  const Packed weights(random_floats(random_, 32UL * 77), layout);
  Floats input = random_floats(random_, 77);
  input[40] = 1e3;
  Floats rounded(96);
  supported_kernels(0)->inputs[static_cast<int>(InputType::kI8)].encode(input.data(), 77,
                                                                        reinterpret_cast<std::byte*>(rounded.data()));
  rounded.resize(77);
  EXPECT_TRUE(close_to(rounded, input, 0.5 / 127));
  EXPECT_TRUE(close_to(multiply(input, weights, random_schedule(layout)),
                       product_in_fp64(rounded, weights.unpacked(), 77), 5e-6));
}

TEST_P(Products, ExtremeLevelsDoNotSaturate) {
  for (const WeightFormat format : kIntegerFormats) {
    // Column 0 has the lowest level throughout; the others have it once, and the highest level elsewhere.
    const MatrixLayout layout{format, 16, 32};
    Levels levels;
    std::fill_n(levels.scales, kPanelWidth, to_f16(1));
    for (int k = 0; k < kBlockDepth; ++k) {
      for (int c = 0; c < kPanelWidth; ++c)
        levels.values[k][c] = k == 0 || c == 0 ? info(format).lowest : info(format).highest;
    }
    const Packed weights(Floats(16UL * 32), layout);
    info(format).store(levels, weights.bytes.data());
    for (const float level : {-1.0F, 1.0F}) {
      const Floats input(32, level);
      EXPECT_TRUE(close_to(multiply(input, weights, random_schedule(layout)),
                           product_in_fp64(input, weights.unpacked(), 32), 5e-6));
    }
  }
}

TEST_P(Products, NeverHideANonFiniteInput) {
  for (int format = 0; format < kWeightFormats; ++format) {
    const MatrixLayout layout{static_cast<WeightFormat>(format), 16, 40};
    const Packed weights(random_floats(random_, 16UL * 40), layout);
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

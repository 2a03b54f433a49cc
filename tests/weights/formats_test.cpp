#include <bit>
#include <cmath>
#include <cstring>

#include "support/numeric.h"
#include "support/packed.h"
#include "support/testing.h"
#include "weights/rotation.h"
#include "weights/rounding.h"
#include "weights/row.h"

namespace strop {
namespace {

double squared_error(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

// The usual baseline: each block's extreme becomes the lowest level.
std::vector<float> rounded_by_maximum(std::vector<float> values, int bits) {
  const auto levels = static_cast<float>(1 << (bits - 1));
  for (auto block = values.begin(); block != values.end(); block += kBlockDepth) {
    const auto by_magnitude = [](float a, float b) { return std::fabs(a) < std::fabs(b); };
    const float scale = *std::max_element(block, block + kBlockDepth, by_magnitude) / -levels;
    for (int k = 0; k < kBlockDepth; ++k) block[k] = std::min(std::round(block[k] / scale), levels - 1) * scale;
  }
  return values;
}

TEST(Float16, EveryValueSurvivesARoundTripAndTiesGoToEven) {
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const F16 half{static_cast<std::uint16_t>(bits)};
    const BF16 brain{half.bits};
    ASSERT_TRUE(std::isnan(to_float(half)) ? (bits & 0x7FFF) > 0x7C00 : to_f16(to_float(half)).bits == bits);
    ASSERT_TRUE(std::isnan(to_float(brain)) || to_bf16(to_float(brain)).bits == bits);
  }
  EXPECT_EQ(to_float(F16{1}), 0x1p-24F);
  EXPECT_EQ(to_float(to_f16(2049)), 2048);
  EXPECT_EQ(to_float(to_f16(2051)), 2052);
  EXPECT_EQ(to_float(to_bf16(257)), 256);
  EXPECT_EQ(to_float(to_bf16(259)), 260);
}

TEST(Formats, TakeTheBitsThatTheDocsGive) {
  using enum WeightFormat;
  const WeightFormat gptq = affine_format({4, 128, Scaling::kF16, Offsets::kZeroPoints});
  const WeightFormat mlx = affine_format({3, 64, Scaling::kBF16, Offsets::kAdded});
  const std::pair<WeightFormat, double> sizes[] = {
      {kQ8, 8.0625},   {kQ6, 6.1875},  {kQ5, 5.1875},  {kQ4, 4.1875},   {kQ3, 3.1875},     {kQ2, 2.1875},
      {kQ8_0, 8.5},    {kQ6_0, 6.5},   {kQ5_0, 5.5},   {kQ4_0, 4.5},    {kQ3_0, 3.5},      {kTernary, 2.5},
      {kQ4_1, 5},      {kQ5_1, 6},     {kQ2_K, 2.625}, {kQ3_K, 3.4375}, {kQ4_K, 4.5},      {kQ5_K, 5.5},
      {kQ6_K, 6.5625}, {kIQ4_NL, 4.5}, {kMXFP4, 4.25}, {gptq, 4.25},    {kIQ4_XS, 4.3125}, {mlx, 3.5}};
  for (const auto& [format, bits] : sizes)
    EXPECT_EQ((MatrixLayout{format, 16, 512}.bytes()), 16 * 512 * bits / 8) << info(format).name;
  EXPECT_EQ((MatrixLayout{kQ4, 16, 576}.bytes()), 16 * 576 * 4.25 / 8);
  EXPECT_STREQ(info(gptq).name, "u4_g128_zero_f16");
}

std::vector<float> normal_weights(std::size_t count, float deviation) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, deviation)(random);
  return values;
}

TEST(Formats, ScaleSearchBeatsRoundingByTheMaximum) {
  const std::vector<float> values = normal_weights(64UL * 256, 0.02F);
  const auto error = [&](WeightFormat format) {
    return squared_error(Packed(values, {format, 64, 256}).unpacked(), values);
  };
  for (const WeightFormat format : {WeightFormat::kQ6_0, WeightFormat::kQ5_0, WeightFormat::kQ4_0, WeightFormat::kQ3_0})
    EXPECT_LT(error(format), 0.93 * squared_error(rounded_by_maximum(values, info(format).bits), values));
  // The best three levels for a whole normal distribution leave 0.19 of its variance.
  EXPECT_LT(error(WeightFormat::kTernary), 0.19 * squared_error(std::vector<float>(values.size()), values));
  EXPECT_LT(error(WeightFormat::kQ8_0), 1.05 * squared_error(rounded_by_maximum(values, 8), values));
}

// No code of b bits leaves less than 4^-b of a normal variance. The best levels under one scale leave 2.7 times that.
TEST(Formats, FittedOnesComeNearTheBoundOnWeightsOfAnySizeAndShape) {
  for (const float deviation : {1e-6F, 0.02F, 300.0F}) {
    std::vector<float> values = normal_weights(64UL * 960, deviation);
    for (const bool outliers : {false, true}) {
      for (std::size_t i = 0; outliers && i < values.size(); i += 61) values[i] *= 6;
      for (const WeightFormat format : std::span(kIntegerFormats).subspan(1)) {
        const double share = squared_error(Packed(values, {format, 64, 960}).unpacked(), values) /
                             squared_error(std::vector<float>(values.size()), values);
        EXPECT_LT(share * std::pow(4, info(format).bits + 0.1875), info(format).bits == 6 ? 2.65 : 2.25)
            << info(format).name << " " << deviation << " " << outliers;
      }
    }
  }
}

TEST(Formats, ReadBackEveryNumberThatTheyStore) {
  std::mt19937 random(3);
  for (int index = kFloatFormats; index < kWeightFormats; ++index) {
    const FormatInfo& format = info(static_cast<WeightFormat>(index));
    const Span span = random_span(random, format);
    const int depth = index < static_cast<int>(WeightFormat::kFirstAffine) ? kSpanDepth : random_int(random, 1, 256);
    std::vector<std::byte> bytes(format.panel_bytes(depth));
    store_span(format, span, depth, bytes.data());
    const auto number = [](std::uint16_t bits, bool brain) {
      return brain ? to_float(BF16{bits}) : to_float(F16{bits});
    };
    const bool brain = format.scaling == Scaling::kBF16;
    for (int c = 0; c < kPanelWidth; ++c) {
      std::vector<float> expected(depth);
      for (int k = 0; k < depth; ++k) {
        const std::uint16_t field = span.scales[c][k / format.scale_depth];
        const std::uint16_t offset = span.offsets[c][k / format.scale_depth];
        double scale = number(span.span_scales[c], format.is_rotated());
        if (format.floats_bytes > 0) scale = number(field, brain);
        if (format.scaling == Scaling::kPowerOfTwo) scale = std::pow(2, field - 128);
        if (format.scaling == Scaling::kFitted) scale *= kFittedScales[field];
        if (format.scaling == Scaling::kSigned || format.scaling == Scaling::kUnsigned) scale *= std::int16_t(field);
        double weight = scale * level_of(format, span.codes[c][k]);
        if (format.offsets == Offsets::kAdded) weight += number(offset, brain);
        if (format.offsets == Offsets::kZeroPoints) weight -= scale * number(offset, false);
        if (format.offsets == Offsets::kSubtracted) weight -= double{number(span.span_offsets[c], false)} * offset;
        expected[k] = static_cast<float>(weight);
      }
      if (format.is_rotated()) rotate_back(expected.data(), depth);
      std::vector<float> weights(depth);
      read_integer_column(format, bytes.data(), depth, c, weights.data());
      ASSERT_EQ(weights, expected) << format.name;
    }
  }
}

TEST(Rotation, IsTheSignedHadamardMatrixOfEachPieceAndLeavesARaggedEnd) {
  std::mt19937 random(5);
  const std::vector<float> values = random_floats(random, 256 + 128 + 64 + 32 + 7);
  std::vector<float> expected = values;
  for (unsigned first = 0, length = 256; length >= 32; first += length, length /= 2) {
    for (unsigned i = 0; i < length; ++i) {
      double sum = 0;
      for (unsigned j = 0; j < length; ++j) {
        const unsigned flips = std::popcount(i & j) + (kRotationSigns[(first + j) / 32 % 8] >> j % 32 & 1);
        sum += flips % 2 == 0 ? values[first + j] : -values[first + j];
      }
      expected[first + i] = static_cast<float>(sum / std::sqrt(length));
    }
  }
  std::vector<float> rotated = values;
  rotate(rotated.data(), static_cast<int>(values.size()));
  EXPECT_TRUE(close_to(rotated, expected, 1e-6));
  rotate_back(rotated.data(), static_cast<int>(values.size()));
  EXPECT_TRUE(close_to(rotated, values, 1e-6));
}

TEST(SpanRounder, StoresWhatItReportsAndSparesImportantRows) {
  const std::vector<float> values = normal_weights(kPanelWidth * kBlockDepth, 0.02F);
  DenseBlock<float> block;
  std::memcpy(&block, values.data(), sizeof block);
  for (const WeightFormat format : {WeightFormat::kQ4, WeightFormat::kQ2, WeightFormat::kQ4_0}) {
    const auto error_of_first_row = [&](const float* importance) {
      SpanRounder rounder(format);
      EXPECT_TRUE(rounder.begin(&block, kBlockDepth));
      BlockScales scales;
      rounder.rank_scales(block, importance, {&scales, 1});
      rounder.set_scales(0, scales);
      std::vector<float> reported;
      for (int k = 0; k < kBlockDepth; ++k)
        std::ranges::copy(rounder.round(k, block.values[k]), back_inserter(reported));
      std::vector<std::byte> bytes(info(format).panel_bytes(kBlockDepth));
      rounder.store(bytes.data());
      std::vector<float> column(kBlockDepth);
      std::vector<float> stored(values.size());
      for (int c = 0; c < kPanelWidth; ++c) {
        read_integer_column(info(format), bytes.data(), kBlockDepth, c, column.data());
        if (info(format).is_rotated()) rotate(column.data(), kBlockDepth);
        for (int k = 0; k < kBlockDepth; ++k) stored[k * kPanelWidth + c] = column[k];
      }
      EXPECT_TRUE(close_to(stored, reported, 1e-6));
      reported.resize(kPanelWidth);
      return squared_error(reported, values);
    };
    std::vector<float> importance(kBlockDepth, 1);
    importance[0] = 1000;
    EXPECT_LT(error_of_first_row(importance.data()), 0.5 * error_of_first_row(nullptr)) << info(format).name;
  }
}

TEST(Formats, ARowByItselfRoundsAsAMatrixColumnDoes) {
  std::mt19937 random(4);
  for (const WeightFormat format : kIntegerFormats) {
    for (const int width : {1, 40, 512, 1100}) {
      const std::vector<float> values = random_floats(random, width);
      const RowLayout layout{format, width};
      const Buffer bytes(layout.bytes());
      ASSERT_TRUE(pack_row(layout, values.data(), bytes.data()));
      std::vector<float> read(width);
      read_row(layout, bytes.data(), read.data());
      EXPECT_EQ(read, Packed(values, {plain_format(format), 1, width}).unpacked());
    }
  }
}

TEST(Formats, ZerosStayZeroAndNonFiniteWeightsAreRefused) {
  for (int index = kFloatFormats; index <= static_cast<int>(WeightFormat::kTernary); ++index) {
    const auto format = static_cast<WeightFormat>(index);
    std::vector<float> values(3UL * 40);
    EXPECT_EQ(Packed(values, {format, 3, 40}).unpacked(), values);
    for (const float bad : {NAN, -INFINITY, 1e30F}) {
      values[77] = bad;
      EXPECT_TRUE(fails_with([&] { Packed(values, {format, 3, 40}); }, {"test weights", info(format).name}));
    }
  }
}

TEST(Packing, ReadsATransposedUnalignedSourceOnAnyNumberOfThreads) {
  constexpr std::size_t kColumns = 165;
  constexpr std::size_t kDepth = 70;
  std::mt19937 random(2);
  const std::vector<float> values = random_floats(random, kColumns * kDepth);
  std::vector<std::byte> file(1 + values.size() * sizeof(float));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&file[1 + (i % kDepth * kColumns + i / kDepth) * sizeof(float)], &values[i], sizeof(float));
  }
  Packed packed(std::vector<float>(values.size()), {WeightFormat::kF32, kColumns, kDepth});
  ThreadPool pool(3);
  pack_matrix({"transposed", &file[1], WeightFormat::kF32, 1, kColumns}, packed.layout, packed.bytes.data(), pool);
  EXPECT_TRUE(same_bits(packed.unpacked(), values));
}

}  // namespace
}  // namespace strop

#include <cmath>
#include <cstring>

#include "support/numeric.h"
#include "support/packed.h"
#include "support/testing.h"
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

TEST(Formats, TakeTheBitsThatTheirNamesSay) {
  for (const auto& [format, bits] : {std::pair{WeightFormat::kQ8, 8.5},
                                     {WeightFormat::kQ6, 6.5},
                                     {WeightFormat::kQ5, 5.5},
                                     {WeightFormat::kQ4, 4.5},
                                     {WeightFormat::kQ3, 3.5},
                                     {WeightFormat::kTernary, 2.5}}) {
    EXPECT_EQ((MatrixLayout{format, 576, 576}.bytes()), 576 * 576 * bits / 8);
  }
}

TEST(Formats, ScaleSearchBeatsRoundingByTheMaximum) {
  std::mt19937 random(1);
  std::vector<float> values(64UL * 256);
  for (float& value : values) value = std::normal_distribution<float>(0, 0.02F)(random);
  const auto error = [&](WeightFormat format) {
    return squared_error(Packed(values, {format, 64, 256}).unpacked(), values);
  };
  EXPECT_LT(error(WeightFormat::kQ4), 0.93 * squared_error(rounded_by_maximum(values, 4), values));
  EXPECT_LT(error(WeightFormat::kQ6), 0.93 * squared_error(rounded_by_maximum(values, 6), values));
  EXPECT_LT(error(WeightFormat::kQ5), 0.93 * squared_error(rounded_by_maximum(values, 5), values));
  EXPECT_LT(error(WeightFormat::kQ3), 0.93 * squared_error(rounded_by_maximum(values, 3), values));
  // The best three levels for a whole normal distribution leave 0.19 of its variance.
  EXPECT_LT(error(WeightFormat::kTernary), 0.19 * squared_error(std::vector<float>(values.size()), values));
  EXPECT_LT(error(WeightFormat::kQ8), 1.05 * squared_error(rounded_by_maximum(values, 8), values));
}

TEST(Formats, ReadBackEveryLevelThatTheyStore) {
  std::mt19937 random(3);
  for (const WeightFormat format : kIntegerFormats) {
    const FormatInfo& row = info(format);
    Levels levels;
    std::fill_n(levels.scales, kPanelWidth, to_f16(-0.5F));
    for (auto& values : levels.values) {
      for (std::int32_t& value : values) value = random_int(random, row.lowest, row.highest);
    }
    const Buffer block(row.block_bytes);
    row.store(levels, block.data());
    for (int c = 0; c < kPanelWidth; ++c) {
      float weights[kBlockDepth];
      row.read_column(block.data(), c, weights);
      for (int k = 0; k < kBlockDepth; ++k) ASSERT_EQ(weights[k], -0.5 * levels.values[k][c]) << row.name;
    }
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
      EXPECT_EQ(read, Packed(values, {format, 1, width}).unpacked());
    }
  }
}

TEST(Formats, ZerosStayZeroAndNonFiniteWeightsAreRefused) {
  for (const WeightFormat format : kIntegerFormats) {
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

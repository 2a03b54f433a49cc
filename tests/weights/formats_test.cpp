#include <cmath>
#include <cstring>

#include "support/numeric.h"
#include "support/packed.h"
#include "support/testing.h"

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
  for (const auto& [format, bits] :
       {std::pair{WeightFormat::kQ8, 8.5}, {WeightFormat::kQ6, 6.5}, {WeightFormat::kQ4, 4.5}}) {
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
  EXPECT_LT(error(WeightFormat::kQ8), 1.05 * squared_error(rounded_by_maximum(values, 8), values));
}

TEST(Formats, ZerosStayZeroAndNonFiniteWeightsAreRefused) {
  for (const WeightFormat format : {WeightFormat::kQ8, WeightFormat::kQ6, WeightFormat::kQ4}) {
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

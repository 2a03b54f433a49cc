#include "strop/sparse.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "strop/runtime.h"
#include "support/testing.h"

namespace strop::sparse {
namespace {

using Voxel = std::array<std::int32_t, 4>;

std::vector<std::int32_t> random_coords(std::size_t count, int size, std::mt19937& random) {
  std::uniform_int_distribution<int> coordinate(0, size - 1);
  std::set<Voxel> seen;
  std::vector<std::int32_t> coords;
  while (seen.size() < count) {
    const Voxel voxel{coordinate(random) % 2, coordinate(random), coordinate(random), coordinate(random)};
    if (seen.insert(voxel).second) coords.insert(coords.end(), voxel.begin(), voxel.end());
  }
  return coords;
}

// With one channel, features that are small whole numbers and a weight for each tap, every sum is exact.
class SparseMaps : public testing::Test {
 protected:
  void TearDown() override { set_threads(0); }

  static std::vector<float> convolve(const Neighbors& map) {
    std::vector<float> weight(27);
    std::vector<float> features(map.input_rows());
    for (std::size_t tap = 0; tap < weight.size(); ++tap) weight[tap] = static_cast<float>(tap + 1);
    for (std::size_t row = 0; row < features.size(); ++row) features[row] = static_cast<float>(row + 1);
    std::vector<float> output(map.output_rows());
    conv({features.data(), features.size(), 1}, map, Weights(weight.data(), Dtype::kF32, {1, 3, 3, 3, 1}), {},
         {output.data(), output.size(), 1});
    return output;
  }

  /// Calls `visit(input row, output row, tap)` for a 3x3x3 kernel with a padding of 1.
  template <class Visit>
  static void for_each_pair(std::span<const std::int32_t> inputs, std::span<const std::int32_t> outputs, int stride,
                            const Visit& visit) {
    const auto key = [](std::int64_t b, std::int64_t z, std::int64_t y, std::int64_t x) {
      return ((b * 100 + z) * 100 + y) * 100 + x;
    };
    std::map<std::int64_t, int> rows;
    for (std::size_t i = 0; i < inputs.size(); i += 4) {
      rows[key(inputs[i], inputs[i + 1] + 1, inputs[i + 2] + 1, inputs[i + 3] + 1)] = static_cast<int>(i / 4);
    }
    for (std::size_t i = 0; i < outputs.size(); i += 4) {
      for (int tap = 0; tap < 27; ++tap) {
        const auto found = rows.find(key(outputs[i], outputs[i + 1] * stride + tap / 9,
                                         outputs[i + 2] * stride + tap / 3 % 3, outputs[i + 3] * stride + tap % 3));
        if (found != rows.end()) visit(found->second, static_cast<int>(i / 4), tap);
      }
    }
  }

  std::mt19937 random_{2};
};

TEST_F(SparseMaps, AllThreeKindsMatchALookupTable) {
  for (const std::size_t count : {0, 1, 17000}) {
    const std::vector<std::int32_t> coords = random_coords(count, 31, random_);
    set_threads(3);
    const Neighbors same = Neighbors::submanifold(coords);
    const Neighbors down =
        Neighbors::strided(coords, {.stride = {2, 2, 2}, .padding = {1, 1, 1}, .spatial_shape = {31, 31, 31}});
    std::vector<float> expected_same(count);
    std::vector<float> expected_down(down.output_rows());
    std::vector<float> expected_up(count);
    for_each_pair(coords, coords, 1, [&](int in, int out, int tap) { expected_same[out] += (in + 1) * (tap + 1); });
    for_each_pair(coords, down.strided_coords(), 2, [&](int in, int out, int tap) {
      expected_down[out] += (in + 1) * (tap + 1);
      expected_up[in] += (out + 1) * (tap + 1);
    });
    EXPECT_EQ(convolve(same), expected_same);
    EXPECT_EQ(convolve(down), expected_down);
    EXPECT_EQ(convolve(down.inverse()), expected_up);
    EXPECT_EQ(down.strided_shape(), std::vector({16, 16, 16}));
  }
}

TEST_F(SparseMaps, TransposedMapsAndPoolingMatchALookupTable) {
  const std::vector<std::int32_t> coords = random_coords(3000, 15, random_);
  set_threads(3);
  const Neighbors up =
      Neighbors::transposed(coords, {.stride = {2, 2, 2}, .padding = {1, 1, 1}, .spatial_shape = {15, 15, 15}});
  std::vector<float> expected(up.output_rows());
  std::vector<float> expected_max(up.output_rows(), -1e9F);
  for_each_pair(up.strided_coords(), coords, 2, [&](int out, int in, int tap) {
    expected[out] += (in + 1) * (tap + 1);
    expected_max[out] = std::max<float>(expected_max[out], -1 - in);
  });
  EXPECT_EQ(up.strided_shape(), std::vector({29, 29, 29}));
  EXPECT_EQ(convolve(up), expected);

  std::vector<float> features(up.input_rows());
  for (std::size_t row = 0; row < features.size(); ++row) features[row] = -1 - static_cast<float>(row);
  std::vector<float> pooled(up.output_rows());
  pool({features.data(), features.size(), 1}, up, Reduction::kMax, {pooled.data(), pooled.size(), 1});
  EXPECT_EQ(pooled, expected_max);
}

TEST_F(SparseMaps, MergingAndGlobalPoolingReduceGroupsOfRows) {
  const std::vector<float> features{1, 2, 4, 8};
  const Neighbors merged = Neighbors::merging(std::vector{2, 5, 0, 7, 2, 5, 2, 1}, {8});
  std::vector<float> output(3);
  pool({features.data(), 4, 1}, merged, Reduction::kSum, {output.data(), 3, 1});
  EXPECT_EQ(output, std::vector<float>({2, 8, 5}));
  global_pool({features.data(), 4, 1}, std::vector{2, 0, 2, 0}, Reduction::kMean, {output.data(), 3, 1});
  EXPECT_EQ(output, std::vector<float>({5, 0, 2.5}));
}

TEST_F(SparseMaps, CoordinatesMayFillInt32) {
  constexpr std::int32_t kTop = 2147483647;
  const std::vector<std::int32_t> coords{kTop, kTop, kTop, kTop,     0,    0,    0, 0,
                                         kTop, kTop, kTop, kTop - 1, kTop, kTop, 0, 0};
  EXPECT_EQ(convolve(Neighbors::submanifold(coords)), std::vector<float>({14 + 3 * 13, 2 * 14, 3 * 14 + 15, 4 * 14}));
}

TEST_F(SparseMaps, PollCanAbandonTheWork) {
  const std::vector<std::int32_t> coords = random_coords(10, 4, random_);
  EXPECT_TRUE(fails_with([&] { Neighbors::submanifold(coords, {}, [] { throw Error("stop"); }); }, {"stop"}));
}

TEST_F(SparseMaps, RefusesWhatPythonCannotExpress) {
  const std::vector<std::int32_t> coords{0, 1, 2, 3};
  EXPECT_TRUE(fails_with([&] { Neighbors::submanifold(std::span(coords).first(3)); }, {"3 values", "batch index"}));
  EXPECT_TRUE(fails_with([&] { Neighbors::submanifold(coords, {.stride = {2, 2, 2}}); }, {"no stride"}));
  EXPECT_TRUE(fails_with([&] { Neighbors::strided(coords, {}); }, {"needs spatial_shape"}));
  EXPECT_TRUE(fails_with([&] { Neighbors::strided(coords, {.output_padding = {1, 1, 1}}); }, {"only a transposed"}));
  std::vector<float> values(54);
  const Weights weights(values.data(), Dtype::kF32, {2, 3, 3, 3, 1});
  const auto short_bias = [&] {
    conv({&values[0], 1, 1}, Neighbors::submanifold(coords), weights, std::span(values).first(1), {&values[1], 1, 2});
  };
  EXPECT_TRUE(fails_with(short_bias, {"bias has shape [1]", "[2]"}));
}

}  // namespace
}  // namespace strop::sparse

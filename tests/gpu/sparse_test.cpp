#include "strop/sparse.h"

#include <algorithm>
#include <array>

#include "base/float16.h"
#include "gpu/tested_device.h"
#include "support/numeric.h"

namespace strop::gpu::test {
namespace {

using sparse::Dtype;
using sparse::Neighbors;

class GpuSparse : public testing::Test {
 protected:
  /// Shuffled voxels of a 7x7x7 grid.
  std::vector<std::int32_t> voxels(int count) {
    std::vector<std::array<std::int32_t, 4>> grid;
    for (int i = 0; i < 343; ++i) grid.push_back({0, i / 49, i / 7 % 7, i % 7});
    std::ranges::shuffle(grid, random_);
    std::vector<std::int32_t> coords;
    for (int i = 0; i < count; ++i) coords.insert(coords.end(), grid[i].begin(), grid[i].end());
    return coords;
  }

  testing::AssertionResult matches_cpu(const Neighbors& map, std::size_t in, std::size_t out, std::size_t side = 3) {
    const auto features = random_floats(random_, map.input_rows() * in), bias = random_floats(random_, out);
    const auto values = random_floats(random_, out * side * side * side * in);
    const sparse::Weights weights(values.data(), Dtype::kF32, {out, side, side, side, in});
    const auto on = [&](Device device) {
      std::vector<float> output(map.output_rows() * out);
      sparse::conv({features.data(), map.input_rows(), in}, map, weights, bias, {output.data(), map.output_rows(), out},
                   {}, device);
      return output;
    };
    return close_to(on(tested_device().device), on(Device::kCpu), 2e-6);
  }

  std::mt19937 random_{1};
};

TEST_F(GpuSparse, SubmanifoldMatchesTheCpu) {
  const Neighbors map = Neighbors::submanifold(voxels(150));
  EXPECT_TRUE(matches_cpu(map, 20, 68));
  EXPECT_TRUE(matches_cpu(map, 3, 5));
  EXPECT_TRUE(matches_cpu(Neighbors::submanifold(voxels(1)), 17, 33));
  EXPECT_TRUE(matches_cpu(Neighbors::submanifold(voxels(0)), 4, 4));
  EXPECT_TRUE(matches_cpu(Neighbors::submanifold(voxels(70), {.kernel_size = {5, 5, 5}}), 4, 4, 5));
}

TEST_F(GpuSparse, StridedInverseAndDuplicatesMatchTheCpu) {
  std::vector<std::int32_t> coords = voxels(90);
  sparse::Geometry geometry{.stride = {2, 2, 2}, .spatial_shape = {7, 7, 7}, .allow_duplicates = true};
  for (const bool duplicates : {false, true}) {
    if (duplicates) std::copy_n(coords.begin(), 80, coords.end() - 80);
    const Neighbors map = Neighbors::strided(coords, geometry);
    EXPECT_TRUE(matches_cpu(map, 4, 6));
    EXPECT_TRUE(matches_cpu(map.inverse(), 6, 4));
  }
  EXPECT_TRUE(matches_cpu(Neighbors::submanifold(coords, {.allow_duplicates = true}), 4, 4));
}

TEST_F(GpuSparse, TransposedMatchesTheCpu) {
  EXPECT_TRUE(matches_cpu(Neighbors::transposed(voxels(12), {.stride = {2, 2, 2}, .spatial_shape = {7, 7, 7}}), 4, 6));
}

TEST_F(GpuSparse, HalfPrecisionIsRoundedOnce) {
  const Neighbors map = Neighbors::submanifold(voxels(40));
  const auto values = random_floats(random_, 5 * 27 * 3);
  const sparse::Weights weights(values.data(), Dtype::kF32, {5, 3, 3, 3, 3});
  std::vector<BF16> narrow;
  std::vector<float> wide, sums(40 * 5);
  for (const float value : random_floats(random_, 40 * 3))
    wide.push_back(to_float(narrow.emplace_back(to_bf16(value))));
  std::vector<F16> rounded(sums.size());
  sparse::conv({wide.data(), 40, 3}, map, weights, {}, {sums.data(), 40, 5}, {}, tested_device().device);
  sparse::conv({narrow.data(), 40, 3, Dtype::kBF16}, map, weights, {}, {rounded.data(), 40, 5, Dtype::kF16}, {},
               tested_device().device);
  for (std::size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(rounded[i].bits, to_f16(sums[i]).bits);
}

}  // namespace
}  // namespace strop::gpu::test

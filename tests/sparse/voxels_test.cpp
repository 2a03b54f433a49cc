#include "strop/voxels.h"

#include <array>
#include <cmath>
#include <map>
#include <random>

#include "strop/runtime.h"
#include "support/testing.h"

namespace strop::sparse {
namespace {

class SparseVoxels : public testing::Test {
 protected:
  void TearDown() override { set_threads(0); }

  static std::vector<int> listed(std::span<const std::int32_t> values) { return {values.begin(), values.end()}; }

  const VoxelGrid grid_{{1, 2}, {0, 0, 4, 4}};
  const std::vector<float> points_{3.5, 0, 0, 2, NAN, 0, 3, 1, 1e30, 0, 3.25, 0.5, 1, 1};
  const PointRows<float> rows_{points_.data(), 7, 2};
};

TEST_F(SparseVoxels, LimitsKeepTheFirstVoxelsAndPoints) {
  const Voxels voxels(rows_, grid_, {.max_voxels = 2, .max_points = 2});
  EXPECT_EQ(grid_.spatial_shape(), std::vector({2, 4}));
  EXPECT_EQ(voxels.batch_coords(7), std::vector({7, 0, 3, 7, 1, 0}));
  EXPECT_EQ(listed(voxels.voxel_of_point()), std::vector({0, 1, -1, 0, -1, 0, -1}));
  EXPECT_EQ(voxels.points_outside(), 2U);
  EXPECT_EQ(voxels.points_past_max_voxels(), 1U);
  EXPECT_EQ(voxels.points_past_max_points(), 1U);
  std::vector<float> output(8);
  voxels.gather(rows_, output, Fill::kMean);
  EXPECT_EQ(output, std::vector<float>({3.5, 0, 3, 1, 0, 2, 0, 2}));
}

TEST_F(SparseVoxels, ManyPointsMatchALookupTableOnNarrowAndWideKeys) {
  constexpr std::size_t kPoints = 30000;
  std::mt19937 random(4);
  std::uniform_real_distribution<double> position(0, 30);
  std::vector<double> points(3 * kPoints);
  for (double& value : points) value = position(random);
  std::map<std::array<int, 3>, int> numbers;
  std::vector<int> expected;
  for (std::size_t i = 0; i < points.size(); i += 3) {
    const std::array cell{static_cast<int>(points[i]), static_cast<int>(points[i + 1]),
                          static_cast<int>(points[i + 2])};
    expected.push_back(numbers.try_emplace(cell, static_cast<int>(numbers.size())).first->second);
  }
  set_threads(3);
  for (const double upper : {30.0, 2e9}) {
    const Voxels voxels({points.data(), kPoints, 3}, VoxelGrid({1, 1, 1}, {0, 0, 0, upper, upper, upper}));
    EXPECT_EQ(listed(voxels.voxel_of_point()), expected);
    const std::vector<float> ones(kPoints, 1);
    std::vector<float> means(voxels.size());
    voxels.mean({ones.data(), kPoints, 1}, means);
    EXPECT_EQ(means, std::vector<float>(numbers.size(), 1));
  }
}

TEST_F(SparseVoxels, RefusesWhatPythonCannotExpress) {
  const Voxels voxels(rows_, grid_);
  std::vector<float> values = points_;
  EXPECT_TRUE(fails_with([&] { voxels.gather(rows_, values); }, {"14 values", "3 x 3 x 2"}));
  EXPECT_TRUE(fails_with([&] { voxels.mean({values.data(), 7, 2}, std::span(values).first(6)); }, {"overlaps"}));
  EXPECT_TRUE(fails_with([&] { return Voxels(rows_, grid_, {}, [] { throw Error("stop"); }); }, {"stop"}));
}

}  // namespace
}  // namespace strop::sparse

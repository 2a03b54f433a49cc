#include <cmath>
#include <utility>

#include "base/error.h"
#include "sparse/geometry.h"
#include "strop/voxels.h"

namespace strop::sparse {

VoxelGrid::VoxelGrid(std::vector<double> voxel_size, std::vector<double> point_range)
    : voxel_size_(std::move(voxel_size)), point_range_(std::move(point_range)) {
  const std::size_t axes = voxel_size_.size();
  if (axes < 1 || axes > kAxes) fail("the voxel size has {} entries, but a grid has 1 to {} axes", axes, kAxes);
  if (point_range_.size() != 2 * axes) {
    fail("the point range has {} entries, but a voxel size of {} needs {}: the lower bounds, then the upper ones",
         point_range_.size(), axes, 2 * axes);
  }
  for (std::size_t axis = axes; axis-- > 0;) {
    const double size = voxel_size_[axis];
    const double lower = point_range_[axis];
    const double upper = point_range_[axes + axis];
    if (!(size > 0)) fail("entry {} of the voxel size is {}, but must be above 0", axis, size);
    // In float, as spconv does, which decides a tie such as 1 / 0.4.
    const float cells = std::round(static_cast<float>(upper - lower) / static_cast<float>(size));
    if (!(cells >= 1)) {
      fail(
          "axis {} of the point range goes from {} to {}, which holds no voxel of size {}. Give the lower bounds of "
          "all axes, then the upper ones",
          axis, lower, upper, size);
    }
    if (cells >= 0x1p31F) {
      fail("axis {} of the point range goes from {} to {}, which is more voxels of size {} than int32 can count", axis,
           lower, upper, size);
    }
    spatial_shape_.push_back(static_cast<int>(cells));
  }
}

}  // namespace strop::sparse

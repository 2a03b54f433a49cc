#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "strop/error.h"
#include "strop/poll.h"

/// From a point cloud to the voxels that strop/sparse.h works on. It runs on as many of the CPU's threads as
/// set_threads chose, and no result depends on their number.
namespace strop::sparse {

/// A box that is cut into cells, along one to four axes.
class VoxelGrid {
 public:
  /// `voxel_size` follows the points' columns, as in (x, y, z). `point_range` holds the lower bounds and then the upper
  /// ones. An axis has (upper - lower) / size cells, rounded to the nearest whole number.
  VoxelGrid(std::vector<double> voxel_size, std::vector<double> point_range);

  const std::vector<double>& voxel_size() const { return voxel_size_; }
  const std::vector<double>& point_range() const { return point_range_; }
  /// The cells on each axis in the order of a voxel's coordinates, which is reversed: (z, y, x).
  const std::vector<int>& spatial_shape() const { return spatial_shape_; }

 private:
  std::vector<double> voxel_size_;
  std::vector<double> point_range_;
  std::vector<int> spatial_shape_;
};

/// Without limits, every point inside the grid is kept.
struct VoxelLimits {
  std::optional<int> max_voxels;  ///< keeps the voxels that the points reach first
  std::optional<int> max_points;  ///< keeps each voxel's first points
};

/// A row-major matrix with a row for each point.
template <class Real>
struct PointRows {
  const Real* data;
  std::size_t rows;
  std::size_t channels;
};

/// What a voxel's unused slots hold: zeros, or the mean of its points.
enum class Fill : std::uint8_t { kZero, kMean };

/// Which points lie in which voxel. Voxels are numbered in the order of their first points. An instance never changes,
/// is cheap to copy, and may be shared among threads.
class Voxels {
 public:
  /// A point's first channels are its position. Its cell is floor((position - lower) / size), in the points' type.
  Voxels(const PointRows<float>& points, const VoxelGrid& grid, const VoxelLimits& limits = {}, const Poll& poll = {});
  Voxels(const PointRows<double>& points, const VoxelGrid& grid, const VoxelLimits& limits = {}, const Poll& poll = {});

  std::size_t size() const;
  /// A row such as (z, y, x) for each voxel.
  std::span<const std::int32_t> coords() const;
  /// Those rows with a batch index in front, as Neighbors takes them.
  std::vector<std::int32_t> batch_coords(std::int32_t batch_index = 0) const;
  /// How many points each voxel kept.
  std::span<const std::int32_t> counts() const;
  /// For each point its voxel, even if that was full, or -1 if it has none.
  std::span<const std::int32_t> voxel_of_point() const;
  /// `max_points`, or without that limit the largest count.
  std::size_t slots() const;

  /// Points outside the grid, with those whose position is NaN or infinite.
  std::size_t points_outside() const;
  std::size_t points_past_max_voxels() const;
  std::size_t points_past_max_points() const;

  /// Copies the rows of `values`, which may be the points themselves, into `output` [size(), slots(), channels].
  void gather(const PointRows<float>& values, std::span<float> output, Fill fill = Fill::kZero) const;
  /// Writes the mean of each voxel's kept rows to `output` [size(), channels].
  void mean(const PointRows<float>& values, std::span<float> output) const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace strop::sparse

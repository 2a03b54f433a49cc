#include "sparse/geometry.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "sparse/map.h"
#include "sparse/parallel.h"

namespace strop::sparse {
namespace {

constexpr int kLargest = std::numeric_limits<int>::max();
// With kMostTaps, this keeps a kernel's span within an int, and a shifted coordinate within 32 bits.
constexpr int kMostSpacing = 1 << 15;

[[noreturn]] void reject_outside(std::span<const std::int32_t> coords, const Grid& grid) {
  for (std::size_t row = 0; row < coords.size() / grid.columns(); ++row) {
    const auto values = coords.subspan(row * grid.columns(), grid.columns());
    for (int column = 0; column < grid.columns(); ++column) {
      if (values[column] < 0) {
        fail("coords row {} is {}, which is out of range. Shift the coordinates so that none is negative", row,
             bracketed(values));
      }
      const std::int64_t size = column == 0 ? grid.batch_size : grid.axes[kAxes - grid.columns() + column].size;
      if (values[column] < size) continue;
      fail("coords row {} is {}, which is out of range: column {} must be below {}. Check {} and the columns' order",
           row, bracketed(values), column, size, column == 0 ? "batch_size" : "spatial_shape");
    }
  }
  fail("coords changed while it was being read");
}

std::int64_t output_size(const Axis& axis) {
  const std::int64_t span = axis.dilation * (axis.kernel - 1) + 1;
  if (axis.transposed) return (axis.size - 1) * axis.stride - 2 * axis.padding + span + axis.output_padding;
  const std::int64_t slack = axis.size + 2 * axis.padding - span;
  return slack < 0 ? 0 : slack / axis.stride + 1;
}

}  // namespace

Grid::Grid(const Geometry& geometry, MapKind kind)
    : dimensions(static_cast<int>(geometry.kernel_size.size())),
      batch_size(geometry.batch_size ? *geometry.batch_size : kLargest + std::int64_t{1}) {
  const std::string kernel = bracketed(geometry.kernel_size);
  if (dimensions < 1 || dimensions > kAxes) fail("kernel_size is {}, but a grid has 1 to {} axes", kernel, kAxes);
  if (batch_size < 1) fail("batch_size must be at least 1, found {}", batch_size);
  const std::span<Axis> used = std::span(axes).last(dimensions);
  const auto read = [&](const char* name, const std::vector<int>& values, auto member, int low, int high) {
    if (values.empty()) return;
    if (values.size() != used.size()) {
      fail("{} is {} and kernel_size is {}. Give both one entry for each axis", name, bracketed(values), kernel);
    }
    for (int axis = 0; axis < dimensions; ++axis) {
      if (values[axis] < low || values[axis] > high) {
        fail("{} is {}, but each entry must be from {} to {}", name, bracketed(values), low, high);
      }
      used[axis].*member = values[axis];
    }
  };
  read("kernel_size", geometry.kernel_size, &Axis::kernel, 1, kMostTaps);
  read("dilation", geometry.dilation, &Axis::dilation, 1, kMostSpacing);
  read("stride", geometry.stride, &Axis::stride, 1, kMostSpacing);
  read("padding", geometry.padding, &Axis::padding, 0, kMostSpacing);
  read("spatial_shape", geometry.spatial_shape, &Axis::size, 1, kLargest);
  read("output_padding", geometry.output_padding, &Axis::output_padding, -kLargest, kLargest);
  if (kind != MapKind::kTransposed && !geometry.output_padding.empty()) {
    fail("only a transposed map has output_padding. Leave it empty");
  }
  if (static_cast<std::size_t>(taps()) > kMostTaps) {
    fail("kernel_size is {}, but a kernel may have at most {} taps", kernel, kMostTaps);
  }

  if (kind == MapKind::kSubmanifold) {
    if (std::ranges::any_of(used, [](const Axis& axis) { return axis.kernel % 2 == 0; })) {
      fail("kernel_size is {}, but a submanifold kernel must be odd on every axis", kernel);
    }
    if (!geometry.stride.empty() || !geometry.padding.empty()) {
      fail("a submanifold map has no stride or padding. Leave them empty, or make a strided map");
    }
    return;
  }
  if (geometry.spatial_shape.empty()) {
    fail("a strided or transposed map needs spatial_shape, the size of the input's grid");
  }
  for (Axis& axis : used) {
    axis.transposed = kind == MapKind::kTransposed;
    const std::int64_t size = output_size(axis);
    if (size < 1 && axis.transposed) {
      fail("padding leaves nothing of the grid that a transposed kernel of {} makes from spatial_shape {}. Use less",
           kernel, bracketed(geometry.spatial_shape));
    }
    if (size < 1) {
      fail("a kernel of {} does not fit into spatial_shape {}. Add padding, or use a larger grid", kernel,
           bracketed(geometry.spatial_shape));
    }
    if (size > kLargest) {
      fail("the output's grid for spatial_shape {} outgrows int32. Use a smaller grid",
           bracketed(geometry.spatial_shape));
    }
    axis.strided_size = static_cast<int>(size);
  }
}

Point check_coords(std::span<const std::int32_t> coords, const Grid& grid, ThreadPool& pool) {
  if (coords.size() % grid.columns() != 0) {
    fail("coords has {} values, which is not whole rows of {}: a batch index and {} coordinates", coords.size(),
         grid.columns(), grid.dimensions);
  }
  const std::size_t rows = coords.size() / grid.columns();
  if (rows > kLargest) fail("coords has {} rows, but a map holds at most {}. Split the batch", rows, kLargest);

  const auto widen = [](Point& largest, const Point& point) {
    largest = {std::max(largest[0], point[0]), std::max(largest[1], point[1]), std::max(largest[2], point[2]),
               std::max(largest[3], point[3]), std::max(largest[4], point[4])};
  };
  const Shares shares(pool, rows);
  std::vector<Point> found(shares.size());
  shares.run([&](std::size_t share, std::size_t first, std::size_t last) {
    Point largest{};
    for (std::size_t row = first; row < last; ++row) widen(largest, point_at(coords.data(), row, grid.dimensions));
    found[share] = largest;
  });
  Point largest{};
  for (const Point& point : found) widen(largest, point);

  // Read as unsigned, a negative value is beyond every size.
  bool inside = largest[0] < grid.batch_size;
  for (int axis = 0; axis < kAxes; ++axis) inside = inside && largest[axis + 1] < grid.axes[axis].size;
  if (!inside) reject_outside(coords, grid);
  return largest;
}

}  // namespace strop::sparse

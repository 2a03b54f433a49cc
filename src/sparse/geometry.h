#pragma once

#include <array>
#include <string>

#include "base/thread_pool.h"
#include "strop/sparse.h"

namespace strop::sparse {

constexpr int kAxes = 4;

enum class MapKind : std::uint8_t { kSubmanifold, kStrided, kTransposed };

struct Axis {
  int kernel = 1;
  int dilation = 1;
  int stride = 1;
  int padding = 0;
  int output_padding = 0;
  bool transposed = false;
  std::int64_t size = std::int64_t{1} << 31;
  int strided_size = 1;

  /// Where `tap` takes an input coordinate in a strided or transposed map; negative if nowhere.
  std::int64_t output_of(std::int64_t input, int tap) const {
    if (transposed) {
      const std::int64_t output = input * stride - padding + tap * dilation;
      return output < strided_size ? output : -1;
    }
    const std::int64_t shifted = input + padding - tap * dilation;
    if (shifted < 0) return -1;
    const auto unsigned_shifted = static_cast<std::uint32_t>(shifted);
    const std::int64_t output = unsigned_shifted / static_cast<std::uint32_t>(stride);
    return output * stride == shifted && output < strided_size ? output : -1;
  }
};

/// A checked Geometry. In a grid of fewer dimensions than kAxes, the first axes hold only 0.
struct Grid {
  Grid(const Geometry& geometry, MapKind kind);

  int dimensions;
  std::array<Axis, kAxes> axes;
  std::int64_t batch_size;

  int columns() const { return dimensions + 1; }
  int first_axis() const { return kAxes - dimensions; }
  std::int64_t taps() const {
    std::int64_t product = 1;
    for (const Axis& axis : axes) product *= axis.kernel;
    return product;
  }
};

/// The batch index, then a coordinate for each of a Grid's axes.
using Point = std::array<std::uint32_t, kAxes + 1>;

inline Point point_at(const std::int32_t* coords, std::size_t row, int dimensions) {
  const auto* values = reinterpret_cast<const std::uint32_t*>(coords) + row * (dimensions + 1);
  if (dimensions == 3) return {values[0], 0, values[1], values[2], values[3]};
  if (dimensions == 2) return {values[0], 0, 0, values[1], values[2]};
  if (dimensions == 1) return {values[0], 0, 0, 0, values[1]};
  return {values[0], values[1], values[2], values[3], values[4]};
}

/// The largest value of each column. Throws Error for the first row that lies outside the grid.
Point check_coords(std::span<const std::int32_t> coords, const Grid& grid, ThreadPool& pool);

/// Such as "[2, 3]".
template <class Range>
std::string bracketed(const Range& values) {
  std::string text;
  for (const auto value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

}  // namespace strop::sparse

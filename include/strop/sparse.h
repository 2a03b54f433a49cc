#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "strop/device.h"
#include "strop/error.h"
#include "strop/poll.h"

/// Sparse convolution and pooling on grids of one to four axes. Neighbors and Weights never change, are cheap to copy,
/// and may be shared among threads. Work runs on as many threads as set_threads chose. strop/voxels.h makes the
/// coordinates from points.
namespace strop::sparse {

/// Each list has one entry for each spatial axis. All but `kernel_size` may be left empty.
struct Geometry {
  std::vector<int> kernel_size = {3, 3, 3};
  std::vector<int> dilation;
  std::vector<int> stride;          ///< not for submanifold maps
  std::vector<int> padding;         ///< not for submanifold maps
  std::vector<int> spatial_shape;   ///< bounds the coordinates; a strided or transposed map needs it
  std::optional<int> batch_size;    ///< bounds the batch column
  bool allow_duplicates = false;    ///< treat repeated coordinates as spconv's CPU build does, instead of refusing them
  std::vector<int> output_padding;  ///< transposed maps only: lengthens the output's grid, or if negative shortens it
};

/// Which input row meets which output row under each tap of a kernel. Any number of layers may use one map.
class Neighbors {
 public:
  /// `coords` holds rows of a batch index and a coordinate for each axis, such as (batch, z, y, x), in any order. The
  /// output rows are the input rows.
  static Neighbors submanifold(std::span<const std::int32_t> coords, const Geometry& geometry = {},
                               const Poll& poll = {});
  /// There is an output wherever an input reaches one.
  static Neighbors strided(std::span<const std::int32_t> coords, const Geometry& geometry, const Poll& poll = {});
  /// A tap takes an input to `coordinate * stride - padding + tap * dilation`, and there is an output at each such
  /// place.
  static Neighbors transposed(std::span<const std::int32_t> coords, const Geometry& geometry, const Poll& poll = {});
  /// Leads all rows with equal coordinates to one output, so that pool() merges them.
  static Neighbors merging(std::span<const std::int32_t> coords, const std::vector<int>& spatial_shape,
                           std::optional<int> batch_size = {}, const Poll& poll = {});
  /// Leads from the outputs back to the inputs, in their order. It shares this map's memory. A submanifold map has
  /// none.
  Neighbors inverse() const;

  std::size_t input_rows() const;
  std::size_t output_rows() const;
  /// A convolution multiplies this many rows by a tap's matrix.
  std::size_t pairs() const;
  std::size_t bytes() const;
  /// Input rows that repeat an earlier row's coordinates.
  std::size_t duplicates() const;
  /// The coordinates that a strided, transposed or merging map made, sorted, and the size of their grid.
  std::span<const std::int32_t> strided_coords() const;
  const std::vector<int>& strided_shape() const;

  struct State;

 private:
  friend struct Operands;
  friend class PairWalk;
  Neighbors(std::shared_ptr<const State> state, bool inverse) : state_(std::move(state)), inverse_(inverse) {}

  std::shared_ptr<const State> state_;
  bool inverse_;
};

enum class Dtype : std::uint8_t { kF32, kF16, kBF16 };

/// A layer's weights, packed for the kernels.
class Weights {
 public:
  /// `shape` is [out, kernel..., in], and `values` is row-major.
  Weights(const void* values, Dtype dtype, const std::vector<std::size_t>& shape);

  const std::vector<std::size_t>& shape() const;

  struct State;

 private:
  friend struct Operands;
  std::shared_ptr<const State> state_;
};

/// A row-major matrix with a row for each voxel.
template <class Void>
struct Features {
  Void* data;
  std::size_t rows;
  std::size_t channels;
  Dtype dtype = Dtype::kF32;
};

/// Cross-correlation, summed in fp32 and rounded once to the output's type. `bias` may be empty.
/// On a GPU the features are copied there and the output back. A map and weights stay there once used.
void conv(const Features<const void>& input, const Neighbors& neighbors, const Weights& weights,
          std::span<const float> bias, const Features<void>& output, const Poll& poll = {},
          Device device = Device::kCpu);

/// Computed in fp32 for each channel. A NaN among the values gives NaN, and no values give 0.
enum class Reduction : std::uint8_t { kMax, kMean, kSum };

/// Reduces the input rows that reach each output row. Empty cells take no part. It runs on the CPU.
void pool(const Features<const void>& input, const Neighbors& neighbors, Reduction reduction,
          const Features<void>& output, const Poll& poll = {});

/// Reduces all rows of each member of a batch. `batch` holds each input row's batch index, which is its output row.
void global_pool(const Features<const void>& input, std::span<const std::int32_t> batch, Reduction reduction,
                 const Features<void>& output, const Poll& poll = {});

}  // namespace strop::sparse

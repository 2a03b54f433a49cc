#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "strop/sparse.h"

namespace strop::sparse {

constexpr std::size_t kMostTaps = 1U << 15;

/// Two voxels that a tap joins, as places in sorted order: [kFrom] among a map's inputs, [kTo] among its outputs.
using Link = std::array<std::uint32_t, 2>;
constexpr int kFrom = 0;
constexpr int kTo = 1;

/// The links that start from one chunk of the inputs, tap after tap.
struct LinkChunk {
  std::vector<Link> links;
  std::vector<std::uint32_t> ends;  ///< of each tap's run
};

/// One tap's links, in runs that are not empty. A tap keeps the order of coordinates, so its links are sorted by both
/// ends at once. Read backwards, they thus serve the mirrored tap of a submanifold map, or the inverse of a strided
/// one.
using LinkRuns = std::vector<std::span<const Link>>;

struct Neighbors::State {
  std::vector<int> kernel_size;
  bool strided = false;  ///< the map made its own outputs, as all but a submanifold one do
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t duplicates = 0;
  std::size_t links = 0;
  Buffer order;  ///< the uint32 row of each place among the inputs
  std::vector<LinkChunk> chunks;
  std::vector<LinkRuns> taps;  ///< of a submanifold map, only those before the centre, nearest first
  std::vector<std::int32_t> strided_coords;
  std::vector<int> strided_shape;
  mutable std::array<std::shared_ptr<const void>, 2> on_gpu;  ///< a back end's copy of the map, and of its inverse
};

}  // namespace strop::sparse

#pragma once

#include <cstddef>

#include "weights/kv_format.h"

namespace strop::cpu {

/// A piece of a quantised cache that is small enough to stay in the nearest CPU cache as floats.
///
/// Values lie a position after another, each a scale and then its words (see weights/kv_codes.h). Keys lie in panels
/// of 16 positions: 16 scales, the first word of each, the second word of each, and so on.
///
/// A kernel writes each level times its scale into kSide x kSide floats, 64-byte aligned: values as a row for each
/// position, keys as panels of depth kSide. It may write to the floats that the tile does not cover.
struct KvTile {
  static constexpr int kSide = 64;

  KvFormat format;
  const std::byte* data;  ///< of the first position
  std::size_t position_bytes;
  int positions;        ///< for keys, whole panels
  int first_dimension;  ///< a multiple of kSide
  int dimensions;
  std::ptrdiff_t prefetch_bytes;  ///< how far ahead of what is read the cache is asked for
};

}  // namespace strop::cpu

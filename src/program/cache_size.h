#pragma once

#include <array>
#include <cstddef>

#include "program/graph.h"

namespace strop {

/// A cache grows by pages of this many positions.
constexpr int kPagePositions = 128;

/// Dimensions of a head that share a format and, if that is quantised, a rotation and a scale.
struct CachePart {
  KvFormat format;
  int size;
  std::size_t bytes;  ///< of one head at one position, scale included
};

struct CacheParts {
  CachePart values;
  /// Keys are split only if they have two formats: the dimensions that RoPE rotates, and then the others. Otherwise
  /// the second part is empty.
  std::array<CachePart, 2> keys;

  std::size_t head_bytes() const { return values.bytes + keys[0].bytes + keys[1].bytes; }
};

CacheParts parts_of(const CacheLayout& cache);

/// Bytes of keys and values for one position.
std::size_t bytes_per_position(const CacheLayout& cache);

/// How many pages a sequence of `length` positions takes. A sliding layer reuses those that its window has passed.
int pages_for(const CacheLayout& cache, int length);

/// Of one sequence's recurrent states, or of one snapshot of them.
std::size_t state_bytes(const Graph& graph);

}  // namespace strop

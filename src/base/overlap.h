#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace strop {

/// A run of addresses or offsets.
struct Extent {
  std::uintptr_t begin = 0;
  std::size_t size = 0;
};

inline Extent extent_at(const void* data, std::size_t bytes) { return {reinterpret_cast<std::uintptr_t>(data), bytes}; }

/// From the first element of a row-major matrix to its last.
template <class Matrix>
Extent extent_of(const Matrix& m) {
  if (m.rows == 0 || m.columns == 0) return {};
  return extent_at(m.data, ((m.rows - 1) * m.stride + m.columns) * sizeof *m.data);
}

/// An empty extent overlaps nothing.
inline bool overlap(Extent a, Extent b) {
  return std::max(a.begin, b.begin) < std::min(a.begin + a.size, b.begin + b.size);
}

}  // namespace strop

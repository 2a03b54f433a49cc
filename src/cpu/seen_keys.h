#pragma once

#include <algorithm>

#include "program/backend.h"
#include "program/cost.h"

namespace strop::cpu {

/// A run of positions.
struct Keys {
  int start;
  int end;
};

/// Those that the query at `position` of a segment attends to.
inline Keys seen_keys(const Attention& op, const CacheLayout& layout, const Segment& segment, int position) {
  if (layout.kind == CacheKind::kMemory) return {0, segment.memory_length};
  if (layout.kind == CacheKind::kCausal) return {position + 1 - visible_positions(layout, position + 1), position + 1};
  const int length = segment.length();
  if (op.reach == kAbsent) return {0, length};
  return {std::max(0, position - op.reach), std::min(length, position + op.reach + 1)};
}

/// `table` is Attention::relative_bias, and `scores` starts at the first of `keys`.
inline void add_relative_bias(const std::vector<float>& table, int heads, int head, int position, Keys keys,
                              float* scores) {
  const int size = static_cast<int>(table.size()) / heads;
  for (int key = keys.start; key < keys.end; ++key)
    *scores++ += table[head * size + std::clamp(size / 2 + key - position, 0, size - 1)];
}

inline void multiply_by(float factor, float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] *= factor;
}

}  // namespace strop::cpu

#pragma once

#include "program/graph.h"

namespace strop {

struct Cost {
  double bytes = 0;       ///< of weights, KV cache and recurrent state, each read once
  double operations = 0;  ///< two for each multiply-add of a matmul, a scan or attention

  Cost& operator+=(const Cost& other) {
    bytes += other.bytes;
    operations += other.operations;
    return *this;
  }
};

/// The work of one op in a run of `rows` tokens, the first at `position`.
Cost cost_of(const Graph& graph, const Node& node, int position, int rows, int memory_length = 0, int last_rows = 1);

/// How many positions a query sees when the sequence has `length` of them.
inline int visible_positions(const CacheLayout& cache, int length) {
  return cache.window != 0 && cache.window < length ? cache.window : length;
}

}  // namespace strop

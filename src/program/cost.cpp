#include "program/cost.h"

#include <algorithm>
#include <cmath>

#include "program/cache_size.h"

namespace strop {

Cost cost_of(const Graph& graph, const Node& node, int position, int rows, int memory_length, int last_rows) {
  const int end = position + rows;
  const int first = node.rows == Rows::kLast ? end - last_rows : position;
  Cost cost;
  if (const auto* linear = std::get_if<Linear>(&node.op)) {
    const int slots = linear->routes == kAbsent ? 1 : graph.values[linear->routes].width / 2;
    for (const Projection& projection : linear->projections) {
      for (const MatrixId id : {projection.main.matrix, projection.factor.matrix}) {
        if (id == kAbsent) continue;
        const MatrixLayout& matrix = graph.matrices[id];
        // The share of the experts that some row chooses, if rows choose evenly.
        const double read = 1 - std::pow(1 - static_cast<double>(slots) / matrix.experts, end - first);
        cost +=
            {read * static_cast<double>(matrix.bytes()), 2.0 * (end - first) * slots * matrix.columns * matrix.depth};
      }
    }
  } else if (const auto* scan = std::get_if<Scan>(&node.op)) {
    const double elements = static_cast<double>(scan->key_size) * graph.values[scan->values].width;
    cost = {sizeof(float) * elements, (scan->rates == kAbsent ? 4 : 6) * elements * rows};
  } else if (const auto* attention = std::get_if<Attention>(&node.op)) {
    const CacheLayout& cache = graph.caches[attention->cache];
    const auto seen_by = [&](int query) {
      if (cache.kind == CacheKind::kMemory) return memory_length;
      if (cache.kind == CacheKind::kCausal) return visible_positions(cache, query + 1);
      const int reach = attention->reach == kAbsent ? end : attention->reach;
      return std::min(query, reach) + 1 + std::min(end - 1 - query, reach);
    };
    const int read = cache.kind == CacheKind::kMemory ? memory_length : std::min(end, seen_by(first) + end - first - 1);
    cost.bytes = static_cast<double>(bytes_per_position(cache) * read);
    for (int query = first; query < end; ++query) {
      cost.operations += 4.0 * graph.values[attention->queries].width * seen_by(query);
    }
  }
  return cost;
}

}  // namespace strop

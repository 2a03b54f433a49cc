#include "models/footprint.h"

#include "program/cache_size.h"
#include "program/program.h"

namespace strop {

Footprint footprint(const ModelGraph& model) {
  const Graph& graph = model.graph;
  Footprint total;
  for (const CacheLayout& cache : graph.caches) {
    if (cache.kind == CacheKind::kCausal) total.kv_bytes_per_token += bytes_per_position(cache);
  }
  for (const MatrixLayout& matrix : graph.matrices) {
    total.parameters += static_cast<std::size_t>(matrix.columns) * matrix.depth;
    total.packed_bytes += matrix.bytes();
  }
  for (const std::vector<float>& vector : graph.vectors) {
    total.parameters += vector.size();
    total.packed_bytes += vector.size() * sizeof(float);
  }
  // RoPE's frequencies come from the config and are not parameters.
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<RotaryAngles>(&node.op)) total.parameters -= graph.vectors[op->frequencies].size();
  }
  return total;
}

std::size_t kv_bytes(const ModelGraph& model, int positions) {
  std::size_t total = 0;
  for (const CacheLayout& cache : model.graph.caches) {
    total += bytes_per_position(cache) * pages_for(cache, positions) * kPagePositions;
  }
  return total;
}

Cost pass_cost(const ModelGraph& model, int position, int rows) {
  Cost total;
  for (const Node& node : compile(model.graph, {rows, {model.logits}}).nodes) {
    total += cost_of(model.graph, node, position, rows);
  }
  return total;
}

}  // namespace strop

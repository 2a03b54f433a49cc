#include "models/footprint.h"

#include "program/cache_size.h"
#include "program/program.h"

namespace strop {

Footprint footprint(const ModelGraph& model) {
  Footprint total{.parameters = model.vector_parameters};
  for (const CacheLayout& cache : model.graph.caches) {
    if (cache.kind == CacheKind::kCausal) total.kv_bytes_per_token += bytes_per_position(cache);
  }
  for (const TensorFootprint& tensor : tensor_footprints(model)) {
    total.parameters += tensor.parameters;
    if (tensor.role.kind != TensorClass::kPleTable) total.packed_bytes += tensor.packed_bytes;
  }
  for (const std::vector<float>& vector : model.graph.vectors) total.packed_bytes += vector.size() * sizeof(float);
  return total;
}

std::vector<TensorFootprint> tensor_footprints(const ModelGraph& model) {
  std::vector<TensorFootprint> tensors;
  const auto add = [&](const MatrixRole& role, WeightFormat format, std::size_t rows, int width, std::size_t bytes) {
    const std::size_t original = rows * width * info(role.original).block_bytes / (kBlockDepth * kPanelWidth);
    tensors.push_back({role, format, rows * width, original, bytes});
  };
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    const MatrixLayout& matrix = model.graph.matrices[id];
    add(model.roles[id], matrix.format, matrix.weights() / matrix.depth, matrix.depth, matrix.bytes());
  }
  if (const auto& table = model.ple_table) add(table->role, table->format, table->rows, table->width, table->bytes());
  return tensors;
}

std::size_t kv_bytes(const ModelGraph& model, int positions) {
  std::size_t total = state_bytes(model.graph);
  for (const CacheLayout& cache : model.graph.caches) {
    total += bytes_per_position(cache) * pages_for(cache, positions) * kPagePositions;
  }
  return total;
}

Cost pass_cost(const ModelGraph& model, int position, int rows) {
  Cost total;
  const ProgramRequest request{.max_rows = rows, .outputs = {model.output()}, .inputs = model.inputs()};
  for (const Node& node : compile(model.graph, request).nodes) total += cost_of(model.graph, node, position, rows);
  return total;
}

}  // namespace strop

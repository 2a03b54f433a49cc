#include "tune/tune_model.h"

#include <algorithm>

#include "program/backend.h"
#include "runtime/open_model.h"

namespace strop::tune {

std::vector<cpu::Matmul> matmuls_of_model(const std::string& path_or_name, const LoadOptions& options) {
  const ModelGraph model = open_model(path_or_name, options).graph;
  std::vector<cpu::Matmul> found;
  for (const int rows : {Backend::kMaxRows, 1}) {
    const ProgramRequest request{.max_rows = rows,
                                 .outputs = {model.output()},
                                 .output_rows = model.encoder_only ? Rows::kAll : Rows::kLast,
                                 .inputs = model.inputs()};
    for (const Node& node : compile(model.graph, request).nodes) {
      const auto* linear = std::get_if<Linear>(&node.op);
      if (linear == nullptr) continue;
      for (const Projection& projection : linear->projections) {
        const MatrixLayout& matrix = model.graph.matrices[projection.main.matrix];
        const cpu::Matmul matmul{node.rows == Rows::kLast ? 1 : rows, matrix.columns, matrix.depth, matrix.format};
        if (std::ranges::find(found, matmul) == found.end()) found.push_back(matmul);
      }
    }
  }
  return found;
}

}  // namespace strop::tune

#pragma once

#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "program/graph.h"
#include "strop/model.h"

namespace strop {

struct Dimensions {
  int vocab_size = 0;
  int context_length = 0;
  int layers = 0;
  int width = 0;
  int mlp_width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
};

/// A checkpoint's forward pass.
struct ModelGraph {
  std::string architecture;  ///< the config's model_type
  Dimensions dimensions;
  Graph graph;
  ValueId logits = kAbsent;
  /// By MatrixId. A Decoder drops them once its back end has what it needs.
  std::vector<MatrixSource> sources;
};

/// Checks the config and every tensor's shape, and reads no matrix.
ModelGraph describe_model(const Checkpoint& checkpoint, const LoadOptions& options);

}  // namespace strop

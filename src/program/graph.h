#pragma once

#include <string>
#include <vector>

#include "program/ops.h"
#include "weights/matrix.h"

namespace strop {

struct Value {
  std::string name;
  int width;
};

struct CacheLayout {
  WeightFormat format;
  int heads;
  int head_size;
  int window;  ///< positions that a query sees, its own included; 0 for all
};

/// A forward pass as a model file wrote it, in order, with nothing fused or planned.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Value> values;
  std::vector<MatrixLayout> matrices;
  std::vector<std::vector<float>> vectors;
  std::vector<CacheLayout> caches;
};

}  // namespace strop

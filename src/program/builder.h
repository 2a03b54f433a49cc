#pragma once

#include <string>
#include <vector>

#include "program/graph.h"

namespace strop {

/// Appends ops to a Graph. Each call that makes a value takes its name, which errors quote.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  MatrixId matrix(const MatrixLayout& layout);
  VectorId vector(std::vector<float> values);
  CacheId cache(const CacheLayout& layout);
  int width(ValueId value) const { return graph_.values[value].width; }

  ValueId embed_tokens(const std::string& name, MatrixId table);
  ValueId embed_positions(const std::string& name, MatrixId table);
  ValueId norm(const std::string& name, ValueId input, const NormParameters& parameters);
  ValueId linear(const std::string& name, ValueId input, Affine weights);
  ValueId activate(const std::string& name, ValueId input, Activation activation);
  ValueId multiply(const std::string& name, ValueId input, ValueId factor);
  ValueId add(const std::string& name, ValueId input, ValueId addend);
  ValueId rotary_angles(const std::string& name, std::vector<float> frequencies, float scale);
  ValueId rotate(const std::string& name, ValueId input, ValueId angles);
  void write_cache(CacheId cache, ValueId keys, ValueId values);
  ValueId attend(const std::string& name, ValueId queries, CacheId cache, float scale);

 private:
  ValueId new_value(const std::string& name, int width);
  template <class TypedOp>
  ValueId append(TypedOp op, const char* label, const std::string& name, int width);

  Graph& graph_;
};

}  // namespace strop

#pragma once

#include <functional>
#include <string>

#include "models/weight_reader.h"

namespace strop {

/// ModernBERT: a model by itself, or with Stack::kEncoder part of a larger one, whose tensors lie under "encoder.".
class ModernBert {
 public:
  ModernBert(Json config, const Policy& policy, WeightReader& weights, ModelGraph& model, Stack stack);

  const Dimensions& dimensions() const { return d_; }
  /// Adds it to the graph, and returns the output of its final norm. `visit` is given each layer's input.
  ValueId encode(const std::function<void(int layer, ValueId input)>& visit = {});
  /// Gives the model's embedder the pooling and the head of a sequence classifier.
  void add_classifier();

 private:
  bool is_sliding(int layer) const;
  ValueId angles(bool sliding);
  NormParameters norm_parameters(const std::string& name);
  ValueId norm(const std::string& name, ValueId x);
  ValueId attention(const std::string& name, ValueId x, bool sliding, BlockTaps& t);
  ValueId mlp(const std::string& name, ValueId x, bool sliding, BlockTaps& t);

  Json config_;
  Stack stack_;
  std::string prefix_;
  Dimensions d_;
  WeightReader& weights_;
  ModelGraph& model_;
  Builder b_;
  CacheId cache_;
  ValueId global_angles_ = kAbsent;
  ValueId sliding_angles_ = kAbsent;
};

}  // namespace strop

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/model_graph.h"
#include "program/builder.h"
#include "weights/policy.h"

namespace strop {

/// One projection of every expert of a layer.
struct ExpertShape {
  int experts;
  int columns;
  int depth;
};

/// Where such a projection lies in a tensor of shape [experts, parts x columns, depth].
struct ExpertPart {
  int parts = 1;
  int part = 0;
  bool interleaved = false;  ///< the parts' columns take turns
  bool transposed = false;   ///< the tensor's last two axes are swapped
};

/// One of the projections that a module holds one after another.
struct StackedPart {
  const char* name;
  TensorClass kind;
  int columns;
};
struct TensorPart;

/// Finds a checkpoint's tensors, checks them against the shapes that the config implies and adds them to a model.
/// Names are given without the base model's prefix, which a checkpoint may use whole, in part or not at all.
class WeightReader {
 public:
  WeightReader(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, std::string prefix);

  VectorId vector(const std::string& name, int size);
  /// A small tensor's values, in row-major order.
  std::vector<float> floats(const std::string& name, const std::vector<std::int64_t>& shape) const;
  /// A tensor of shape [columns, depth].
  MatrixId matrix(const std::string& name, TensorClass kind, int columns, int depth);
  /// An nn.Linear module.
  Affine linear(const std::string& module, TensorClass kind, int columns, int depth, bool has_bias);
  /// The same, for the head that follows pooling.
  DenseLayer dense(const std::string& module, int columns, int depth, bool has_bias);
  /// A Conv1D module, whose weight is [depth, parts x columns], as `parts` separate projections. Several parts
  /// are queries, keys and values, and their names end in .q, .k and .v.
  std::vector<Affine> transposed_linear(const std::string& module, TensorClass kind, int columns, int depth, int parts);
  /// An nn.Linear module of shape [parts x columns, depth], as separate projections whose names end in the parts'.
  std::vector<Affine> stacked_linear(const std::string& module, std::initializer_list<const char*> parts,
                                     TensorClass kind, int columns, int depth, bool has_bias);
  std::vector<Affine> stacked_linear(const std::string& module, const std::vector<StackedPart>& parts, int depth,
                                     bool has_bias);
  /// Experts with a tensor of shape [columns, depth] each. `name` is the whole's, as in "layers.3.mlp.experts.up_proj".
  MatrixId separate_experts(const std::string& name, const std::function<std::string(int)>& tensor_of,
                            ExpertShape shape);
  MatrixId fused_experts(const std::string& name, const std::string& tensor, ExpertShape shape, ExpertPart place = {});
  /// A position table that is in no file, a row of `width` after another.
  MatrixId computed_positions(const std::string& name, std::vector<float> table, int width);

  bool has(const std::string& name) const { return find(name) != nullptr; }
  /// Whether two names are one, or their tensors hold the same values.
  bool are_equal(const std::string& name, const std::string& other) const;

  /// A tensor of shape [rows, width] that stays in its file.
  RowTable table(const std::string& name, TensorClass kind, int rows, int width) const;

  /// Refuses a checkpoint with more layers under `list`, such as "layers", than the config counts.
  void require_no_more_layers(const std::string& list, int expected) const;
  void require_no_more_layers(const std::string& list) const { require_no_more_layers(list, model_.dimensions.layers); }

  struct Vocabulary {
    MatrixId embedding;
    MatrixId head;
  };
  /// If `tied`, either tensor stands in for the other, and equal ones are held once.
  Vocabulary vocabulary(const std::string& embedding_name, bool tied, const std::string& head_name = "lm_head.weight");

 private:
  const Tensor* find(const std::string& name) const;
  const Tensor& require(const std::string& name, const std::vector<std::int64_t>& shape) const;
  MatrixId add(MatrixSource source, MatrixRole role, int columns, int depth);
  /// Also adds what the adapter has for it.
  MatrixId add_part(const TensorPart& part, MatrixRole role);
  MatrixId add_experts(const std::string& name, std::vector<MatrixSource> experts, ExpertShape shape);
  MatrixId add_computed(MatrixRole role, std::vector<float> values, int depth);
  /// `name` is the weight's for the adapter, which tells a head from the embedding that it is tied to.
  void adapt(MatrixId matrix, const std::string& name, const TensorPart& part, bool is_lookup);

  const Checkpoint& checkpoint_;
  const Policy& policy_;
  ModelGraph& model_;
  Builder builder_;
  std::string prefix_;
};

}  // namespace strop

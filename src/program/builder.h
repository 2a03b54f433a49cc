#pragma once

#include <string>
#include <vector>

#include "program/graph.h"

namespace strop {

/// Appends ops to a Graph. Each call that makes a value takes its name, which errors quote.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  /// The ops that are appended while it lives are part of one block.
  class [[nodiscard]] Layer {
   public:
    Layer(Builder& builder, int layer) : builder_(builder) { builder_.layer_ = layer; }
    Layer(const Layer&) = delete;
    Layer& operator=(const Layer&) = delete;
    ~Layer() { builder_.layer_ = kAbsent; }

   private:
    Builder& builder_;
  };

  MatrixId matrix(const MatrixLayout& layout);
  VectorId vector(std::vector<float> values);
  /// For a norm that has no gain.
  VectorId unit_gain(int width) { return vector(std::vector<float>(width, 1)); }
  CacheId cache(const CacheLayout& layout);
  int width(ValueId value) const { return graph_.values[value].width; }

  /// A value that no op writes. A program that needs it lists it among its inputs.
  ValueId input(const std::string& name, int width) { return new_value(name, width); }
  ValueId embed_tokens(const std::string& name, MatrixId table);
  ValueId embed_positions(const std::string& name, MatrixId table, int offset = 0);
  ValueId norm(const std::string& name, ValueId input, const NormParameters& parameters);
  ValueId linear(const std::string& name, ValueId input, Affine weights);
  ValueId route(const std::string& name, ValueId logits, const Routing& routing);
  /// `weights` holds experts. The result has a slot for each that a row's `routes` name.
  ValueId routed_linear(const std::string& name, ValueId input, Affine weights, ValueId routes);
  ValueId mix_slots(const std::string& name, ValueId slots, ValueId routes);
  /// These two fill in the op's state and output.
  ValueId convolve(const std::string& name, Convolve op);
  ValueId scan(const std::string& name, Scan op);
  ValueId activate(const std::string& name, ValueId input, Activation activation);
  ValueId multiply(const std::string& name, ValueId input, ValueId factor);
  ValueId add(const std::string& name, ValueId input, ValueId addend);
  ValueId scale(const std::string& name, ValueId input, float constant);
  ValueId scale_columns(const std::string& name, ValueId input, VectorId gain);
  ValueId slice(const std::string& name, ValueId input, int first, int count);
  /// `first` and `count` are within each head.
  ValueId slice_heads(const std::string& name, ValueId input, int heads, int first, int count);
  ValueId reorder(const std::string& name, ValueId input, VectorId order);
  /// Leaves out the parts that have no columns.
  ValueId join(const std::string& name, std::vector<Join::Part> parts);
  ValueId rotary_angles(const std::string& name, std::vector<float> frequencies, float scale);
  ValueId rotate(const std::string& name, ValueId input, ValueId angles, int unrotated = 0);
  void write_cache(CacheId cache, ValueId keys, ValueId values);
  ValueId attend(const std::string& name, ValueId queries, CacheId cache, float scale, int reach = kAbsent,
                 VectorId relative_bias = kAbsent);
  /// Fills in the op's output.
  ValueId attend(const std::string& name, const Attention& op);
  ValueId attention_part(const std::string& name, AttentionPart::Kind kind, const Attention& whole, ValueId input);
  ValueId choose(const std::string& name, ValueId logits);

 private:
  ValueId new_value(const std::string& name, int width);
  template <class TypedOp>
  ValueId append(TypedOp op, const char* label, const std::string& name, int width);

  StateId state(int heads, std::size_t head_floats);
  void add_node(Op op, std::string label);

  Graph& graph_;
  int layer_ = kAbsent;
};

}  // namespace strop

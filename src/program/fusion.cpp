#include "program/fusion.h"

#include <utility>

namespace strop {
namespace {

class Fuser {
 public:
  Fuser(const Graph& graph, std::span<const ValueId> outputs, std::vector<Node>& nodes)
      : graph_(graph), nodes_(nodes), readers_(graph.values.size()), writer_(graph.values.size()) {
    for (const ValueId output : outputs) ++readers_[output];
    for (Node& node : nodes) {
      for (const ValueId input : inputs_of(node.op)) ++readers_[input];
      for (const ValueId output : outputs_of(node.op)) writer_[output] = &node;
    }
  }

  void run() {
    for (Node& node : nodes_) fold_pointwise(node);
    Node* previous = nullptr;
    for (Node& node : nodes_) {
      if (node.rows != Rows::kNone && (previous == nullptr || !join(*previous, node))) previous = &node;
    }
    for (Node& node : nodes_) fold_norm(node);
    std::erase_if(nodes_, [](const Node& node) { return node.rows == Rows::kNone; });
  }

 private:
  // The op that writes `value`, if it has this type and a single reader.
  template <class TypedOp>
  TypedOp* private_writer(ValueId value) const {
    return readers_[value] == 1 && writer_[value] != nullptr ? std::get_if<TypedOp>(&writer_[value]->op) : nullptr;
  }

  InputType input_type(const Linear& linear) const {
    return info(graph_.matrices[linear.projections[0].main.matrix].format).input;
  }

  bool share_input(const Linear& a, const Linear& b) const {
    return a.input == b.input && a.routes == b.routes && input_type(a) == input_type(b);
  }

  // A projection does activation, factor and addend in that order, so a step folds only if no later one has.
  static bool ends_before_factor(const Projection& p) { return p.factor.matrix == kAbsent && p.addend == kAbsent; }
  static bool is_plain(const Projection& p) { return p.activation == Activation::kIdentity && ends_before_factor(p); }

  bool absorb(Linear& linear, const Pointwise& step, std::string& label) {
    Projection& projection = linear.projections[0];
    if (step.addend != kAbsent) {
      if (projection.addend != kAbsent || step.factor != kAbsent) return false;
      projection.addend = step.addend;
    } else if (step.factor != kAbsent) {
      const auto* factor = private_writer<Linear>(step.factor);
      if (factor == nullptr || !ends_before_factor(projection)) return false;
      if (!is_plain(factor->projections[0]) || !share_input(linear, *factor)) return false;
      projection.factor = factor->projections[0].main;
      retire(*writer_[step.factor], label);
    } else {
      if (!is_plain(projection)) return false;
      projection.activation = step.activation;
    }
    projection.output = step.output;
    return true;
  }

  // The matmul moves down to the pointwise op's place, where an addend is sure to exist.
  void fold_pointwise(Node& node) {
    const auto* step = std::get_if<Pointwise>(&node.op);
    auto* linear = step != nullptr ? private_writer<Linear>(step->input) : nullptr;
    if (linear == nullptr) return;
    Node& source = *writer_[step->input];
    if (!absorb(*linear, *step, source.label)) return;
    std::swap(node, source);
    source.rows = Rows::kNone;
  }

  bool join(Node& first, Node& second) {
    auto* a = std::get_if<Linear>(&first.op);
    const auto* b = std::get_if<Linear>(&second.op);
    if (a == nullptr || b == nullptr || first.rows != second.rows || !share_input(*a, *b)) return false;
    if (b->projections[0].addend != kAbsent) return false;
    a->projections.push_back(b->projections[0]);
    retire(second, first.label);
    return true;
  }

  // Drops a matmul whose work another has taken over, and appends its name to that one's label.
  void retire(Node& node, std::string& label) {
    --readers_[std::get<Linear>(node.op).input];
    label += "+" + node.label.substr(node.label.rfind('.') + 1);
    node.rows = Rows::kNone;
  }

  void fold_norm(Node& node) {
    auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr || node.rows == Rows::kNone) return;
    const auto* norm = private_writer<Norm>(linear->input);
    if (norm == nullptr) return;
    writer_[linear->input]->rows = Rows::kNone;
    linear->norm = norm->parameters;
    linear->input = norm->input;
  }

  const Graph& graph_;
  std::vector<Node>& nodes_;
  std::vector<int> readers_;
  std::vector<Node*> writer_;
};

}  // namespace

void fuse(const Graph& graph, std::span<const ValueId> outputs, std::vector<Node>& nodes) {
  Fuser(graph, outputs, nodes).run();
}

}  // namespace strop

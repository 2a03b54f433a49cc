#include "models/tap_detours.h"

#include <map>
#include <utility>

#include "program/builder.h"

namespace strop {
namespace {

class DetourWriter {
 public:
  // Meanwhile the graph's nodes are those of the detour that is being written.
  explicit DetourWriter(Graph& graph)
      : graph_(graph), b_(graph), main_(std::exchange(graph.nodes, {})), writers_(graph.values.size()) {
    for (const Node& node : main_) {
      for (const ValueId output : outputs_of(node.op)) writers_[output] = &node;
    }
  }
  DetourWriter(const DetourWriter&) = delete;
  DetourWriter& operator=(const DetourWriter&) = delete;
  ~DetourWriter() { graph_.nodes = std::move(main_); }

  // The scores of an attention come just before its pattern, and the two share a detour.
  void open(Tap& tap) {
    tap.replaced = tap.value;
    if (tap.part == TapPart::kPattern) {
      tap.rejoined = graph_.detours.back().rejoined;
      tap.value = outputs_of(graph_.detours.back().nodes[1].op).front();
      return;
    }
    const Node& node = *writers_[tap.replaced];
    const Builder::Layer in_layer(b_, node.layer);
    const auto first_value = static_cast<ValueId>(graph_.values.size());
    if (tap.part == TapPart::kNormalized) open_norm(tap, std::get<Norm>(node.op));
    if (tap.part == TapPart::kScores) open_attention(tap, std::get<Attention>(node.op));
    if (tap.part == TapPart::kResult) open_projection(tap);
    graph_.detours.push_back({.replaced = tap.replaced,
                              .first_value = first_value,
                              .rejoined = tap.rejoined,
                              .nodes = std::exchange(graph_.nodes, {})});
  }

 private:
  VectorId constant_gain(int width, float value) {
    const auto [entry, added] = gains_.try_emplace({width, value});
    if (added) entry->second = b_.vector(std::vector<float>(width, value));
    return entry->second;
  }

  void open_norm(Tap& tap, const Norm& op) {
    const int width = b_.width(op.input);
    NormParameters bare = op.parameters;
    bare.gain = constant_gain(width, 1);
    bare.bias = kAbsent;
    tap.value = b_.norm(tap.name, op.input, bare);
    tap.rejoined = b_.scale_columns(tap.name, tap.value, op.parameters.gain);
    if (op.parameters.bias == kAbsent) return;
    NormParameters only_bias = op.parameters;
    only_bias.gain = constant_gain(width, 0);
    tap.rejoined = b_.add(tap.name, tap.rejoined, b_.norm(tap.name, op.input, only_bias));
  }

  void open_attention(Tap& tap, const Attention& op) {
    using Kind = AttentionPart::Kind;
    const std::string name = graph_.values[op.output].name;
    tap.value = b_.attention_part(name + ".scores", Kind::kScores, op, op.queries);
    const ValueId pattern = b_.attention_part(name + ".pattern", Kind::kPattern, op, tap.value);
    tap.rejoined = b_.attention_part(name, Kind::kMix, op, pattern);
  }

  // A head's result is the projection of the heads with all others at zero. That takes more work than cutting the
  // matrix would, but it needs no second copy of the weights, and suits formats that rotate or reorder their inputs.
  void open_projection(Tap& tap) {
    const int depth = b_.width(tap.mixed);
    const int head_size = depth / tap.heads;
    const int width = b_.width(tap.replaced);
    std::vector<Join::Part> results;
    for (int first = 0; first < depth; first += head_size) {
      const ValueId alone = b_.join(
          "head",
          {zeros(first), {.value = tap.mixed, .first = first, .count = head_size}, zeros(depth - first - head_size)});
      results.push_back({.value = project(tap, tap.replaced, alone, false), .count = width});
    }
    tap.value = b_.join(tap.name, std::move(results));
    if (tap.scale != 1) tap.value = b_.scale(tap.name, tap.value, tap.scale);
    ValueId sum = sum_of_heads(tap.value, tap.heads, width);
    if (tap.scale != 1) sum = b_.scale(tap.name, sum, 1 / tap.scale);
    const ValueId bias = project(tap, tap.replaced, b_.join("no heads", {zeros(depth)}), true);
    tap.rejoined = b_.add(tap.name, sum, bias);
  }

  static Join::Part zeros(int count) { return {.value = kAbsent, .count = count}; }

  // Repeats the ops from the tap's heads to `value` on another input. An adapter or an encoding makes them several.
  ValueId project(const Tap& tap, ValueId value, ValueId input, bool with_bias) {
    if (value == tap.mixed) return input;
    const auto again = [&](ValueId earlier) { return project(tap, earlier, input, with_bias); };
    const Op& op = writers_[value]->op;
    if (const auto* reorder = std::get_if<Reorder>(&op))
      return b_.reorder("head", again(reorder->input), reorder->order);
    if (const auto* sum = std::get_if<Pointwise>(&op)) {
      const ValueId addend = again(sum->addend);
      return b_.add("head result", again(sum->input), addend);
    }
    const auto& linear = std::get<Linear>(op);
    const Affine weights = linear.projections.front().main;
    return b_.linear("head result", again(linear.input), {weights.matrix, with_bias ? weights.bias : kAbsent});
  }

  // Adds one half to the other until one head is left.
  ValueId sum_of_heads(ValueId x, int heads, int width) {
    for (; heads > 1; heads -= heads / 2) {
      const int half = heads / 2 * width;
      const ValueId front = b_.join("heads", {{.value = x, .count = half}, zeros(heads % 2 * width)});
      x = b_.add("sum of heads", front, b_.slice("heads", x, half, heads * width - half));
    }
    return x;
  }

  Graph& graph_;
  Builder b_;
  std::vector<Node> main_;
  std::vector<const Node*> writers_;  ///< by ValueId
  std::map<std::pair<int, float>, VectorId> gains_;
};

}  // namespace

void add_tap_detours(ModelGraph& model) {
  DetourWriter writer(model.graph);
  for (Tap& tap : model.taps) {
    if (tap.part != TapPart::kWhole) writer.open(tap);
  }
}

}  // namespace strop

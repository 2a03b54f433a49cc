#include "models/side_paths.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/model_graph.h"
#include "program/builder.h"
#include "text/pattern.h"

namespace strop {
namespace {

void require_pairs_used(const Checkpoint& checkpoint, const ModelGraph& model) {
  const Adapter* adapter = checkpoint.adapter();
  if (adapter == nullptr) return;
  // peft adapts BERT's pooler along with every other `dense`, even where the checkpoint has none.
  std::set<std::string> unread{"pooler.dense.weight"};
  for (const auto& [name, tensor] : checkpoint.tensors()) unread.insert(bare_tensor_name(name));
  for (const std::string& name : model.tensors_read) unread.erase(bare_tensor_name(name));
  for (const auto& [name, pair] : adapter->pairs()) {
    if (model.side_paths.used_pairs.contains(name) || unread.contains(name) || is_of_other_tower(name)) continue;
    if (name.find("experts") != std::string::npos) {
      fail(
          "{}: it adapts {}, and Strop applies no adapter to routed experts. Merge it with merge_and_unload(), and "
          "save that",
          adapter->file(), pair.module);
    }
    fail("{}: it adapts {}, which is no linear layer of this model. Check that the adapter was made for it",
         adapter->file(), pair.module);
  }
}

class SidePathWriter {
 public:
  explicit SidePathWriter(ModelGraph& model) : graph_(model.graph), paths_(model.side_paths), b_(model.graph) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const Builder::Layer in_layer(b_, node.layer);
      const MatrixId matrix = matrix_of(node.op);
      const auto& updates = std::holds_alternative<Embed>(node.op) ? paths_.lookups : paths_.products;
      const auto update = updates.find(matrix);
      const ValueId delta = update == updates.end() ? kAbsent : low_rank(node.op, update->second);
      if (auto* linear = std::get_if<Linear>(&node.op); linear != nullptr && paths_.input_orders.contains(matrix))
        linear->input = b_.reorder(name_of(node.op) + ".inputs", linear->input, paths_.input_orders.at(matrix));
      delta == kAbsent ? graph_.nodes.push_back(std::move(node)) : add_to(std::move(node), delta);
    }
  }

 private:
  std::string name_of(const Op& op) const { return graph_.values[outputs_of(op).front()].name; }

  ValueId low_rank(const Op& op, const SidePaths::LowRank& pair) {
    const std::string name = name_of(op);
    const auto* lookup = std::get_if<Embed>(&op);
    const ValueId low = lookup == nullptr     ? b_.linear(name + ".lora_A", std::get<Linear>(op).input, {pair.down})
                        : lookup->by_position ? b_.embed_positions(name + ".lora_A", pair.down, lookup->offset)
                                              : b_.embed_tokens(name + ".lora_A", pair.down);
    return b_.linear(name + ".lora_B", low, pair.up);
  }

  // The sum takes over the op's value, so that taps and later ops need no change.
  void add_to(Node node, ValueId delta) {
    auto* lookup = std::get_if<Embed>(&node.op);
    ValueId& output = lookup != nullptr ? lookup->output : std::get<Linear>(node.op).projections[0].output;
    const ValueId sum = output;
    const ValueId base = output = b_.input(graph_.values[sum].name + ".base_layer", b_.width(sum));
    const int layer = node.layer;
    graph_.nodes.push_back(std::move(node));
    graph_.nodes.push_back(
        {.op = Pointwise{.input = base, .addend = delta, .output = sum}, .label = "add", .layer = layer});
  }

  Graph& graph_;
  const SidePaths& paths_;
  Builder b_;
};

}  // namespace

float lora_scale(const Json& adapter_config, const std::string& module, int rank) {
  std::optional<double> alpha;
  if (const Json patterns = adapter_config["alpha_pattern"]; !patterns.is_null()) {
    patterns.for_each_member([&](const std::string& pattern, const Json& value) {
      regex_pattern(fmt::format(R"(\A(.*\.)?({})\z)", pattern), value)(module, [&](std::size_t, std::size_t) {
        // The first would count, but the order of an object's keys is not kept.
        if (alpha && *alpha != value.number()) patterns.reject(fmt::format("gives {} two values. Keep one", module));
        alpha = value.number();
      });
    });
  }
  const double divisor = adapter_config["use_rslora"].boolean_or(false) ? std::sqrt(rank) : rank;
  return static_cast<float>(alpha.value_or(adapter_config["lora_alpha"].number_or(8)) / divisor);
}

void add_side_paths(const Checkpoint& checkpoint, ModelGraph& model) {
  require_pairs_used(checkpoint, model);
  SidePathWriter(model).run();
  model.side_paths = {};
}

}  // namespace strop

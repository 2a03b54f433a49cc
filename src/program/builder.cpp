#include "program/builder.h"

#include <cctype>
#include <utility>

#include "base/buffer.h"

namespace strop {
namespace {

template <class T>
int push(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

// "model.layers.3.mlp.up_proj" becomes "mlp.up_proj".
std::string without_layer(const std::string& name) {
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (dot > 0 && std::isdigit(static_cast<unsigned char>(name[dot - 1])) != 0) return name.substr(dot + 1);
  }
  return name;
}

}  // namespace

MatrixId Builder::matrix(const MatrixLayout& layout) { return push(graph_.matrices, layout); }
VectorId Builder::vector(std::vector<float> values) { return push(graph_.vectors, std::move(values)); }
CacheId Builder::cache(const CacheLayout& layout) { return push(graph_.caches, layout); }
ValueId Builder::new_value(const std::string& name, int width) { return push(graph_.values, {name, width}); }

void Builder::add_node(Op op, std::string label) {
  graph_.nodes.push_back({.op = std::move(op), .label = std::move(label), .layer = layer_});
}

template <class TypedOp>
ValueId Builder::append(TypedOp op, const char* label, const std::string& name, int width) {
  op.output = new_value(name, width);
  add_node(op, label);
  return op.output;
}

ValueId Builder::embed_tokens(const std::string& name, MatrixId table) {
  return append(Embed{table, false}, "embed", name, graph_.matrices[table].depth);
}

ValueId Builder::embed_positions(const std::string& name, MatrixId table, int offset) {
  return append(Embed{table, true, kAbsent, offset}, "embed", name, graph_.matrices[table].depth);
}

ValueId Builder::norm(const std::string& name, ValueId input, const NormParameters& parameters) {
  return append(Norm{input, parameters}, "norm", name, width(input));
}

ValueId Builder::linear(const std::string& name, ValueId input, Affine weights) {
  const ValueId output = new_value(name, graph_.matrices[weights.matrix].columns);
  add_node(Linear{input, {}, {{.main = weights, .output = output}}}, without_layer(name));
  return output;
}

ValueId Builder::route(const std::string& name, ValueId logits, const Routing& routing) {
  return append(Route{logits, routing}, "route", name, 2 * routing.slots);
}

ValueId Builder::routed_linear(const std::string& name, ValueId input, Affine weights, ValueId routes) {
  const ValueId output = new_value(name, width(routes) / 2 * graph_.matrices[weights.matrix].columns);
  add_node(Linear{input, {}, {{.main = weights, .output = output}}, routes}, without_layer(name));
  return output;
}

ValueId Builder::mix_slots(const std::string& name, ValueId slots, ValueId routes) {
  return append(MixSlots{slots, routes}, "mix experts", name, width(slots) / (width(routes) / 2));
}

StateId Builder::state(int heads, std::size_t head_floats) {
  return push(graph_.states, {heads, round_up(head_floats, kCacheLine / sizeof(float))});
}

// The rows that the taps reach back to, from any row that can be undone.
ValueId Builder::convolve(const std::string& name, Convolve op) {
  const std::size_t columns = width(op.input);
  op.state = state(1, graph_.vectors[op.taps].size() + (kUndoRows - 1) * columns);
  return append(op, "convolution", name, width(op.input));
}

// A head's matrix, and for each row that can be undone a key, what it added and its decay.
ValueId Builder::scan(const std::string& name, Scan op) {
  const int heads = width(op.steps);
  const std::size_t columns = round_up(width(op.values) / heads, Scan::kStripColumns);
  op.state = state(heads, op.key_size * columns + kUndoRows * (op.key_size + columns + 1));
  return append(op, "scan", name, width(op.values));
}

ValueId Builder::activate(const std::string& name, ValueId input, Activation activation) {
  return append(Pointwise{.input = input, .activation = activation}, "activate", name, width(input));
}

ValueId Builder::multiply(const std::string& name, ValueId input, ValueId factor) {
  return append(Pointwise{.input = input, .factor = factor}, "multiply", name, width(input));
}

ValueId Builder::add(const std::string& name, ValueId input, ValueId addend) {
  return append(Pointwise{.input = input, .addend = addend}, "add", name, width(input));
}

ValueId Builder::scale(const std::string& name, ValueId input, float constant) {
  return append(Scale{input, kAbsent, constant}, "scale", name, width(input));
}

ValueId Builder::scale_columns(const std::string& name, ValueId input, VectorId gain) {
  return append(Scale{input, gain, 1}, "scale", name, width(input));
}

ValueId Builder::slice(const std::string& name, ValueId input, int first, int count) {
  return append(Slice{input, first}, "slice", name, count);
}

ValueId Builder::slice_heads(const std::string& name, ValueId input, int heads, int first, int count) {
  return append(Slice{.input = input, .first = first, .heads = heads}, "projection fused by head", name, heads * count);
}

ValueId Builder::reorder(const std::string& name, ValueId input, VectorId order) {
  return append(Reorder{.input = input, .order = order}, "reordered inputs", name, width(input));
}

ValueId Builder::join(const std::string& name, std::vector<Join::Part> parts) {
  std::erase_if(parts, [](const Join::Part& part) { return part.count == 0; });
  int columns = 0;
  for (const Join::Part& part : parts) columns += part.count;
  return append(Join{std::move(parts)}, "join", name, columns);
}

ValueId Builder::rotary_angles(const std::string& name, std::vector<float> frequencies, float scale) {
  const int head_size = 2 * static_cast<int>(frequencies.size());
  return append(RotaryAngles{vector(std::move(frequencies)), scale}, "rope", name, head_size);
}

ValueId Builder::rotate(const std::string& name, ValueId input, ValueId angles, int unrotated) {
  const Rotate op{.input = input, .angles = angles, .unrotated = unrotated};
  return append(op, unrotated == 0 ? "rope" : "partial rope", name, width(input));
}

void Builder::write_cache(CacheId cache, ValueId keys, ValueId values) {
  add_node(CacheWrite{keys, values, cache}, "cache write");
}

ValueId Builder::attend(const std::string& name, ValueId queries, CacheId cache, float scale, int reach,
                        VectorId relative_bias) {
  return attend(name,
                {.queries = queries, .cache = cache, .scale = scale, .reach = reach, .relative_bias = relative_bias});
}

ValueId Builder::attend(const std::string& name, const Attention& op) {
  const char* label = op.softcap != 0 ? "soft-capped attention" : "attention";
  return append(op, op.sinks != kAbsent ? "attention with sinks" : label, name, width(op.queries));
}

ValueId Builder::attention_part(const std::string& name, AttentionPart::Kind kind, const Attention& whole,
                                ValueId input) {
  const bool per_key = kind != AttentionPart::Kind::kMix;
  const int columns = width(whole.queries) / (per_key ? graph_.caches[whole.cache].head_size : 1);
  const ValueId output = append(AttentionPart{kind, whole, input}, "attention in parts", name, columns);
  graph_.values[output].per_key = per_key;
  return output;
}

ValueId Builder::choose(const std::string& name, ValueId logits) {
  return append(Choose{logits}, "choose", name, Choose::kWidth);
}

}  // namespace strop

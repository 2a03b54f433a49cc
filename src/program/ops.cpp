#include "program/ops.h"

namespace strop {
namespace {

using Values = std::vector<ValueId>;

Values inputs(const Embed&) { return {}; }
Values inputs(const Norm& op) { return {op.input}; }
Values inputs(const Pointwise& op) { return {op.input, op.factor, op.addend}; }
Values inputs(const Scale& op) { return {op.input}; }
Values inputs(const Slice& op) { return {op.input}; }
Values inputs(const Reorder& op) { return {op.input}; }
Values inputs(const Route& op) { return {op.logits}; }
Values inputs(const MixSlots& op) { return {op.slots, op.routes}; }
Values inputs(const Convolve& op) { return {op.input}; }
Values inputs(const Scan& op) { return {op.queries, op.keys, op.values, op.steps, op.rates}; }
Values inputs(const RotaryAngles&) { return {}; }
Values inputs(const Rotate& op) { return {op.input, op.angles}; }
Values inputs(const CacheWrite& op) { return {op.keys, op.values}; }
Values inputs(const Attention& op) { return {op.queries}; }
Values inputs(const Choose& op) { return {op.logits}; }
Values inputs(const AttentionPart& op) { return {op.input}; }
Values inputs(const Join& op) {
  Values values;
  for (const Join::Part& part : op.parts) values.push_back(part.value);
  return values;
}
Values inputs(const Linear& op) {
  Values values{op.input, op.routes};
  for (const Projection& projection : op.projections) values.push_back(projection.addend);
  return values;
}

template <class SingleOutputOp>
Values outputs(const SingleOutputOp& op) {
  return {op.output};
}
Values outputs(const CacheWrite&) { return {}; }
Values outputs(const Linear& op) {
  Values values;
  for (const Projection& projection : op.projections) values.push_back(projection.output);
  return values;
}

}  // namespace

std::vector<ValueId> inputs_of(const Op& op) {
  Values values = std::visit([](const auto& typed) { return inputs(typed); }, op);
  std::erase(values, kAbsent);
  return values;
}

std::vector<ValueId> outputs_of(const Op& op) {
  return std::visit([](const auto& typed) { return outputs(typed); }, op);
}

MatrixId matrix_of(const Op& op) {
  if (const auto* linear = std::get_if<Linear>(&op)) return linear->projections.front().main.matrix;
  const auto* embed = std::get_if<Embed>(&op);
  return embed != nullptr ? embed->table : kAbsent;
}

CacheId cache_read_by(const Op& op) {
  if (const auto* attention = std::get_if<Attention>(&op)) return attention->cache;
  const auto* part = std::get_if<AttentionPart>(&op);
  return part != nullptr && part->kind != AttentionPart::Kind::kPattern ? part->whole.cache : kAbsent;
}

StateId state_of(const Op& op) {
  if (const auto* scan = std::get_if<Scan>(&op)) return scan->state;
  const auto* convolve = std::get_if<Convolve>(&op);
  return convolve != nullptr ? convolve->state : kAbsent;
}

}  // namespace strop

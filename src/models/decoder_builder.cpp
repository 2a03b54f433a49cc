#include "models/decoder_builder.h"

#include <algorithm>

#include "base/error.h"

namespace strop {
namespace {

// Beside vision and audio towers, the text model has had several prefixes.
const char* text_model_prefix(const Checkpoint& checkpoint) {
  for (const char* prefix : {"model.language_model.", "language_model.model.", "language_model."}) {
    const auto next = checkpoint.tensors().lower_bound(prefix);
    if (next != checkpoint.tensors().end() && next->first.starts_with(prefix)) return prefix;
  }
  return "model.";
}

}  // namespace

DecoderBuilder::DecoderBuilder(const Checkpoint& checkpoint, const Policy& model_policy, ModelGraph& graph,
                               NormStyle norm_style, const char* prefix)
    : policy(model_policy),
      model(graph),
      norms(norm_style),
      weights(checkpoint, policy, model, prefix != nullptr ? prefix : text_model_prefix(checkpoint)),
      b(model.graph) {}

ValueId DecoderBuilder::embed(const EmbeddingSpec& spec) {
  weights.require_no_more_layers("layers");
  const auto vocabulary = weights.vocabulary(spec.module + ".weight", spec.tied, spec.head + ".weight");
  head_ = vocabulary.head;
  const bool is_scaled = spec.multiplier != 1;
  ValueId x = b.embed_tokens(is_scaled ? spec.module + ".rows" : spec.module, vocabulary.embedding);
  if (is_scaled) x = b.scale(spec.module, x, spec.multiplier);
  add_embedding_taps(model, Stack::kOnly, x);
  return x;
}

Rotation DecoderBuilder::rotation(const Rope& rope, int head_size, const std::string& name) {
  const auto pairs = std::ranges::count_if(rope.frequencies, [](float frequency) { return frequency != 0; });
  const ValueId angles = b.rotary_angles(name, rope.frequencies, rope.scale);
  return {.angles = angles, .pairs = static_cast<int>(pairs), .unrotated = head_size - b.width(angles)};
}

Rotation DecoderBuilder::rotation(const Json& config, const RopeDefaults& defaults) {
  Dimensions& d = model.dimensions;
  const Rope rope = read_rope(config, d.head_size, d.context_length, defaults);
  d.context_length = rope.context_length;
  const Rotation result = rotation(rope, d.head_size);
  if (rope.long_context_length > rope.context_length) {
    model.long_context = {.length = rope.long_context_length,
                          .frequencies = std::get<RotaryAngles>(model.graph.nodes.back().op).frequencies,
                          .replacement = rope.long_frequencies};
  }
  return result;
}

ValueId DecoderBuilder::blocks(ValueId x, const std::function<ValueId(BlockBuilder&)>& write) {
  for (int layer = 0; layer < model.dimensions.layers; ++layer) {
    const Builder::Layer in_layer(b, layer);
    BlockBuilder block(*this, layer, x);
    x = block.taps.resid_post = write(block);
    add_block_taps(model, Stack::kOnly, layer, block.path, block.taps);
  }
  return x;
}

void DecoderBuilder::head(ValueId x, const HeadSpec& spec) {
  x = add_final_norm_tap(model, Stack::kOnly, norm(spec.norm, x, b.width(x)));
  // Dividing before the head is a hundredth of the work, and lets tanh fuse into it.
  const float divisor = spec.divisor * (spec.softcap != 0 ? spec.softcap : 1);
  if (divisor != 1) x = b.scale(std::string(spec.norm) + ".divided", x, 1 / divisor);
  x = b.linear("lm_head", x, {head_});
  if (spec.softcap != 0) x = b.scale("logits", b.activate("lm_head.tanh", x, Activation::kTanh), spec.softcap);
  model.logits = x;
}

ValueId DecoderBuilder::norm(const std::string& module, ValueId x, int size) {
  std::vector<float> gain = weights.floats(module + ".weight", {size});
  if (norms.adds_one) {
    for (float& value : gain) value += 1;
  }
  return b.norm(module, x,
                {.centered = norms.centered,
                 .epsilon = norms.epsilon,
                 .gain = b.vector(std::move(gain)),
                 .bias = norms.centered ? weights.vector(module + ".bias", size) : kAbsent});
}

ValueId DecoderBuilder::linear(const std::string& module, ValueId x, TensorClass kind, int columns, bool bias) {
  return b.linear(module, x, weights.linear(module, kind, columns, b.width(x), bias));
}

BlockBuilder::BlockBuilder(DecoderBuilder& owner, int index, ValueId block_input)
    : decoder(owner),
      b(owner.b),
      weights(owner.weights),
      d(owner.model.dimensions),
      layer(index),
      input(block_input),
      path(fmt::format("layers.{}", index)),
      taps{.resid_pre = block_input} {}

ValueId BlockBuilder::output_of(const std::string& module, ValueId value) {
  taps.modules.push_back({module, value});
  return value;
}

ValueId BlockBuilder::norm(const std::string& module, ValueId x) {
  return output_of(module, decoder.norm(name(module), x, b.width(x)));
}

ValueId BlockBuilder::linear(const std::string& module, ValueId x, TensorClass kind, int columns, bool bias) {
  return output_of(module, decoder.linear(name(module), x, kind, columns, bias));
}

std::vector<ValueId> BlockBuilder::stacked_linear(const std::string& module, ValueId x,
                                                  const std::vector<StackedPart>& parts, bool bias) {
  std::vector<ValueId> outputs;
  for (const Affine projection : weights.stacked_linear(name(module), parts, b.width(x), bias))
    outputs.push_back(b.linear(name(module + "." + parts[outputs.size()].name), x, projection));
  return outputs;
}

ValueId BlockBuilder::add_attention(ValueId update) {
  taps.attn_out = update;
  return taps.resid_mid = b.add(name("residual"), update, input);
}

ValueId BlockBuilder::add_mlp(ValueId update) {
  taps.mlp_out = update;
  return b.add(path, update, taps.resid_mid);
}

}  // namespace strop

// Granite, Granite with experts, and the hybrid whose layers may have Mamba2 in place of attention.
#include "base/error.h"
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

float multiplier(const Json& value) { return static_cast<float>(positive_number(value, 1)); }

bool is_mamba(const Json& config, const BlockBuilder& block) {
  const Json types = config[config.contains("layers_block_type") ? "layers_block_type" : "layer_types"];
  const Json entry = layer_entry(types, block.layer, block.d.layers);
  return entry.is_null() || layer_type(entry, {"full_attention", "linear_attention"}) == "linear_attention";
}

bool hybrid_has_rope(const Json& type) {
  if (type.string_or("nope") != "nope" && type.string() != "rope")
    type.reject(fmt::format("must be rope, nope or null, found {}", type.dump()));
  return type.string_or("nope") == "rope";
}

ValueId mamba2(const Json& config, BlockBuilder& block, ValueId x) {
  require_default(config["time_step_limit"], R"([0.0,{"__float__":"Infinity"}])");
  const int width = dimension_product(config["mamba_expand"], dimension(config["mamba_expand"], 2), block.d.width);
  const int heads = dimension(config["mamba_n_heads"], 128);
  const int groups = dimension(config["mamba_n_groups"], 1);
  const int key_size = dimension(config["mamba_d_state"], 256);
  require_divisor(config["mamba_n_heads"], heads, "mamba_expand times hidden_size", width);
  require_divisor(config["mamba_n_groups"], groups, "mamba_n_heads", heads);
  const int head_size = width / heads;
  if (const Json given = config["mamba_d_head"]; given.is_number() && given.integer() != head_size)
    given.reject(fmt::format("is {}, but mamba_expand and mamba_n_heads make it {}", given.dump(), head_size));
  const int key_width = dimension_product(config["mamba_d_state"], groups, key_size);
  const bool bias = config["mamba_proj_bias"].boolean_or(false);

  Builder& b = block.b;
  const std::string name = block.name("mamba");
  const std::vector<ValueId> parts = block.stacked_linear("mamba.in_proj", x,
                                                          {{"gate", TensorClass::kRecurrent, width},
                                                           {"xbc", TensorClass::kRecurrent, width + 2 * key_width},
                                                           {"dt", TensorClass::kGates, heads}},
                                                          bias);
  const ValueId xbc = short_convolution(block, parts[1],
                                        {.module = "mamba.conv1d",
                                         .taps = dimension(config["mamba_d_conv"], 4),
                                         .bias = config["mamba_conv_bias"].boolean_or(true),
                                         .activation = activation(config["hidden_act"], "silu")});
  const ValueId values = b.slice(name + ".x", xbc, 0, width);
  x = recurrent_scan(block, "mamba",
                     {.queries = b.slice(name + ".C", xbc, width + key_width, key_width),
                      .keys = b.slice(name + ".B", xbc, width, key_width),
                      .values = values,
                      .steps = parts[2],
                      .key_size = key_size});
  std::vector<float> skip;
  for (const float value : block.weights.floats(name + ".D", {heads})) skip.insert(skip.end(), head_size, value);
  x = b.add(name + ".with_skip", x, b.scale_columns(name + ".skip", values, b.vector(std::move(skip))));
  x = b.multiply(name + ".gated", x, b.activate(name + ".gate", parts[0], Activation::kSilu));
  if (groups == 1) {
    x = block.decoder.norm(name + ".norm", x, width);
  } else {
    const NormParameters each_group{
        .centered = false, .epsilon = block.decoder.norms.epsilon, .gain = b.unit_gain(width / groups)};
    x = b.scale_columns(name + ".norm", b.norm(name + ".group_norm", x, each_group),
                        block.weights.vector(name + ".norm.weight", width));
  }
  return block.output_of("mamba", block.linear("mamba.out_proj", x, TensorClass::kRecurrent, block.d.width, bias));
}

ValueId granite_mlp(const Json& config, bool is_hybrid, BlockBuilder& block, ValueId x) {
  const Activation act = activation(config["hidden_act"], "silu");
  const auto dense = [&] {
    MlpSpec mlp{.width = block.d.mlp_width, .activation = act, .bias = config["mlp_bias"].boolean_or(false)};
    if (is_hybrid) {
      mlp.module = "shared_mlp";
      mlp.gate_up = "input_linear";
      mlp.names.down = "output_linear";
    }
    return gated_mlp(block, x, mlp);
  };
  if (block.d.experts == 0) return dense();
  const ValueId routes =
      route_to_experts(block, x, {.module = "block_sparse_moe.router", .stored_as = "block_sparse_moe.router.layer"});
  const ValueId routed = routed_experts(block, x, routes,
                                        {.activation = act,
                                         .module = "block_sparse_moe.experts",
                                         .gate_up_stored_as = "block_sparse_moe.input_linear.weight",
                                         .down_stored_as = "block_sparse_moe.output_linear.weight"});
  block.output_of("block_sparse_moe", routed);
  return is_hybrid ? block.b.add(block.name("experts_and_shared"), dense(), routed) : routed;
}

}  // namespace

void describe_granite(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  const bool is_dense = model.architecture == "granite";
  const bool is_hybrid = model.architecture == "granitemoehybrid";
  model.dimensions = decoder_dimensions(config, {.vocab_size = 32000,
                                                 .context_length = 2048,
                                                 .layers = 32,
                                                 .width = 4096,
                                                 .mlp_width = 11008,
                                                 .heads = 32,
                                                 .experts = is_dense ? 0 : 8,
                                                 .experts_per_token = 2});
  if (is_hybrid) model.dimensions.mlp_width = dimension(config["shared_intermediate_size"], 1024);
  if (!is_dense) require_default(config["mlp_bias"], "false");
  const bool bias = config["attention_bias"].boolean_or(false);
  const float residual = multiplier(config["residual_multiplier"]);

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["rms_norm_eps"], 1e-6)});
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(false),
                                          .multiplier = multiplier(config["embedding_multiplier"])});
  const bool rotates = !is_hybrid || hybrid_has_rope(config["position_embedding_type"]);
  const AttentionSpec attention{.rotation = rotates ? decoder.rotation(config) : Rotation{},
                                .scale = multiplier(config["attention_multiplier"]),
                                .input_bias = bias,
                                .output_bias = bias};
  const ValueId last = decoder.blocks(embedded, [&](BlockBuilder& block) {
    ValueId x = block.norm("input_layernorm", block.input, &BlockTaps::ln1);
    x = is_hybrid && is_mamba(config, block) ? mamba2(config, block, x) : self_attention(block, x, attention);
    block.taps.projected_scale = residual;
    x = block.add_attention(block.b.scale(block.name("attention_update"), x, residual));
    x = granite_mlp(config, is_hybrid, block, block.norm("post_attention_layernorm", x, &BlockTaps::ln2));
    return block.add_mlp(block.b.scale(block.name("mlp_update"), x, residual));
  });
  decoder.head(last, {.divisor = multiplier(config["logits_scaling"])});
}

}  // namespace strop

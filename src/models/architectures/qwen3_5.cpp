// The text models of Qwen3.5, dense and with experts. Most layers have a Gated DeltaNet in place of attention.
#include <cmath>

#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

// clang-format off
constexpr Dimensions kQwen35Defaults{.vocab_size = 248320, .context_length = 32768, .layers = 32, .width = 4096,
                                     .mlp_width = 12288, .heads = 16, .kv_heads = 4, .head_size = 256};
constexpr Dimensions kQwen35MoeDefaults{.vocab_size = 248320, .context_length = 32768, .layers = 40, .width = 2048,
                                        .heads = 16, .kv_heads = 2, .head_size = 256, .experts = 256,
                                        .experts_per_token = 8, .expert_width = 512};
// clang-format on

// transformers does not read these keys, but other engines do.
void refuse_qwen35_variants(const Json& config) {
  require_default(config["attn_output_gate"], "true");
  if (config["output_gate_type"].string_or("") != "silu") require_default(config["output_gate_type"], R"("swish")");
  require_default(config["mlp_only_layers"], "[]");
  require_default(config["decoder_sparse_step"], "1");
  require_default(config["norm_topk_prob"], "true");
}

bool is_delta_net(const Json& config, const BlockBuilder& block) {
  const Json entry = layer_entry(config["layer_types"], block.layer, block.d.layers);
  if (entry.is_null()) return (block.layer + 1) % dimension(config["full_attention_interval"], 4) != 0;
  return layer_type(entry, {"full_attention", "linear_attention"}) == "linear_attention";
}

ValueId delta_net(const Json& config, BlockBuilder& block, ValueId x) {
  const int key_heads = dimension(config["linear_num_key_heads"], 16);
  const int heads = dimension(config["linear_num_value_heads"], 32);
  const int key_size = dimension(config["linear_key_head_dim"], 128);
  const int value_size = dimension(config["linear_value_head_dim"], 128);
  require_divisor(config["linear_num_key_heads"], key_heads, "linear_num_value_heads", heads);
  const int key_width = dimension_product(config["linear_key_head_dim"], key_heads, key_size);
  const int value_width = dimension_product(config["linear_value_head_dim"], heads, value_size);

  Builder& b = block.b;
  const std::string name = block.name("linear_attn");
  ValueId qkv = block.linear("linear_attn.in_proj_qkv", x, TensorClass::kRecurrent, 2 * key_width + value_width);
  const ValueId z = block.linear("linear_attn.in_proj_z", x, TensorClass::kRecurrent, value_width);
  const ValueId gate = b.activate(name + ".gate", z, Activation::kSilu);
  const ValueId rates = block.linear("linear_attn.in_proj_b", x, TensorClass::kGates, heads);
  const ValueId steps = block.linear("linear_attn.in_proj_a", x, TensorClass::kGates, heads);
  qkv = short_convolution(block, qkv,
                          {.module = "linear_attn.conv1d",
                           .taps = dimension(config["linear_conv_kernel_dim"], 4),
                           .activation = activation(config["hidden_act"], "silu")});
  // An RMS norm gives a head the length sqrt(size).
  const auto with_length = [&](const char* part, int first, double length) {
    const VectorId gain = b.vector(std::vector(key_size, static_cast<float>(length / std::sqrt(key_size))));
    return b.norm(name + part + "_norm", b.slice(name + part, qkv, first, key_width),
                  {.centered = false, .epsilon = static_cast<float>(1e-6 / key_size), .gain = gain});
  };
  x = recurrent_scan(block, "linear_attn",
                     {.queries = with_length(".queries", 0, 1 / std::sqrt(key_size)),
                      .keys = with_length(".keys", key_width, 1),
                      .values = b.slice(name + ".values", qkv, 2 * key_width, value_width),
                      .steps = steps,
                      .rates = rates,
                      .key_size = key_size});
  // Unlike the model's other norms, this one adds nothing to its weight.
  const VectorId gain = block.weights.vector(name + ".norm.weight", value_size);
  x = b.norm(name + ".norm", x, {.centered = false, .epsilon = block.decoder.norms.epsilon, .gain = gain});
  x = block.linear("linear_attn.out_proj", b.multiply(name + ".gated", x, gate), TensorClass::kRecurrent,
                   block.d.width);
  return block.output_of("linear_attn", x);
}

// q_proj gives each head its query, and then a gate for its output.
ValueId gated_attention(BlockBuilder& block, ValueId x, const AttentionSpec& spec) {
  const Dimensions& d = block.d;
  const auto project = [&](const char* module, int heads) {
    return block.linear(module, x, TensorClass::kAttention, heads * d.head_size, spec.input_bias);
  };
  const ValueId both = project("self_attn.q_proj", 2 * d.heads);
  block.taps.k = project("self_attn.k_proj", d.kv_heads);
  block.taps.v = project("self_attn.v_proj", d.kv_heads);
  block.taps.q = block.b.slice_heads(block.name("self_attn.queries"), both, d.heads, 0, d.head_size);
  const ValueId gate = block.b.slice_heads(block.name("self_attn.gate"), both, d.heads, d.head_size, d.head_size);
  return attend_projections(block, spec, gate);
}

ValueId experts_and_shared(BlockBuilder& block, ValueId x, Activation act) {
  Builder& b = block.b;
  const ValueId routes = route_to_experts(block, x, {});
  // The shared expert is mixed in like the only one of a second router.
  const ValueId logit = block.linear("mlp.shared_expert_gate", x, TensorClass::kGates, 1);
  const ValueId share = b.route(block.name("mlp.share"), logit, {.slots = 1, .sigmoid = true, .renormalize = false});
  ValueId shared = gated_mlp(block, x, {.width = block.d.mlp_width, .activation = act, .module = "mlp.shared_expert"});
  const ValueId routed = routed_experts(block, x, routes, {.activation = act});
  shared = b.mix_slots(block.name("mlp.shared"), shared, share);
  return block.output_of("mlp", b.add(block.name("mlp"), routed, shared));
}

}  // namespace

void describe_qwen3_5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& whole = checkpoint.config();
  const Json config = model.architecture.ends_with("_text") ? whole : whole["text_config"];
  const bool is_moe = model.architecture.starts_with("qwen3_5_moe");
  Dimensions& d = model.dimensions = decoder_dimensions(config, is_moe ? kQwen35MoeDefaults : kQwen35Defaults);
  if (is_moe) d.mlp_width = dimension(config["shared_expert_intermediate_size"], 512);
  refuse_qwen35_variants(config);
  const Activation act = activation(config["hidden_act"], "silu");
  const bool bias = config["attention_bias"].boolean_or(false);
  const bool tied = whole["tie_word_embeddings"].boolean_or(false) || config["tie_word_embeddings"].boolean_or(false);

  DecoderBuilder decoder(checkpoint, policy, model,
                         {.epsilon = epsilon(config["rms_norm_eps"], 1e-6), .adds_one = true});
  const ValueId embedded = decoder.embed({.tied = tied});
  // The three axes of its RoPE differ only for images.
  const AttentionSpec attention{.rotation = decoder.rotation(config, {.share = 0.25}),
                                .input_bias = bias,
                                .output_bias = bias,
                                .qk_norm = QkNorm::kEachHead};
  decoder.head(decoder.blocks(embedded, [&](BlockBuilder& block) {
    ValueId x = block.norm("input_layernorm", block.input, &BlockTaps::ln1);
    x = block.add_attention(is_delta_net(config, block) ? delta_net(config, block, x)
                                                        : gated_attention(block, x, attention));
    x = block.norm("post_attention_layernorm", x, &BlockTaps::ln2);
    return block.add_mlp(d.experts != 0 ? experts_and_shared(block, x, act)
                                        : gated_mlp(block, x, {.width = d.mlp_width, .activation = act}));
  }));
}

}  // namespace strop

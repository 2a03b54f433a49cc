// GPT-NeoX and Pythia: partial RoPE, and an MLP that usually runs beside attention.
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

// One projection gives each head its query, key and value.
ValueId neox_attention(BlockBuilder& block, ValueId x, const AttentionSpec& spec) {
  const Dimensions& d = block.d;
  const ValueId all =
      block.linear("attention.query_key_value", x, TensorClass::kAttention, 3 * d.width, spec.input_bias);
  const auto part = [&](const char* name, int index) {
    return block.b.slice_heads(block.name(name), all, d.heads, index * d.head_size, d.head_size);
  };
  block.taps.q = part("attention.queries", 0);
  block.taps.k = part("attention.keys", 1);
  block.taps.v = part("attention.values", 2);
  return attend_projections(block, spec);
}

ValueId neox_mlp(BlockBuilder& block, ValueId x, Activation act) {
  BlockTaps& t = block.taps;
  t.mlp_pre = block.linear("mlp.dense_h_to_4h", x, TensorClass::kMlp, block.d.mlp_width, true);
  t.mlp_post = block.output_of("mlp.act", block.b.activate(block.name("mlp.act"), t.mlp_pre, act));
  return block.output_of("mlp", block.linear("mlp.dense_4h_to_h", t.mlp_post, TensorClass::kMlp, block.d.width, true));
}

}  // namespace

void describe_gpt_neox(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  const Dimensions& d = model.dimensions = decoder_dimensions(
      config,
      {.vocab_size = 50432, .context_length = 2048, .layers = 44, .width = 6144, .mlp_width = 24576, .heads = 64});
  require_divisor(config["num_attention_heads"], d.heads, "hidden_size", d.width);
  require_default(config["num_key_value_heads"], std::to_string(d.heads));
  require_default(config["head_dim"], std::to_string(d.width / d.heads));
  const bool bias = config["attention_bias"].boolean_or(true);
  const bool parallel = config["use_parallel_residual"].boolean_or(true);
  const Activation act = activation(config["hidden_act"], "gelu");

  DecoderBuilder decoder(checkpoint, policy, model,
                         {.epsilon = epsilon(config["layer_norm_eps"], 1e-5), .centered = true}, "gpt_neox.");
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(false),
                                          .module = "embed_in",
                                          .head = decoder.weights.has("lm_head.weight") ? "lm_head" : "embed_out"});
  const AttentionSpec attention{
      .rotation = decoder.rotation(config, {.theta_key = "rotary_emb_base", .share = 0.25, .share_key = "rotary_pct"}),
      .input_bias = bias,
      .output_bias = bias,
      .module = "attention",
      .output = "dense"};
  const ValueId last = decoder.blocks(embedded, [&](BlockBuilder& block) {
    ValueId x = block.add_attention(
        neox_attention(block, block.norm("input_layernorm", block.input, &BlockTaps::ln1), attention));
    x = block.add_mlp(
        neox_mlp(block, block.norm("post_attention_layernorm", parallel ? block.input : x, &BlockTaps::ln2), act));
    if (parallel) block.taps.resid_mid = kAbsent;  // no module reads it, and TransformerLens has none
    return x;
  });
  decoder.head(last, {.norm = "final_layer_norm"});
}

}  // namespace strop

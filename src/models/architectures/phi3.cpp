// Phi-3 and Phi-4: a Llama with fused projections, and with LongRoPE in the long-context models.
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

ValueId phi3_attention(BlockBuilder& block, ValueId x, const Rotation& rotation) {
  const TensorClass kind = attention_class(block.window != 0);
  const int kv_width = block.d.kv_heads * block.d.head_size;
  const std::vector<ValueId> parts = block.stacked_linear(
      "self_attn.qkv_proj", x,
      {{"q", kind, block.d.heads * block.d.head_size}, {"k", kind, kv_width}, {"v", kind, kv_width}});
  block.taps.q = parts[0];
  block.taps.k = parts[1];
  block.taps.v = parts[2];
  return attend_projections(block, {.rotation = rotation});
}

}  // namespace

void describe_phi3(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  model.dimensions = decoder_dimensions(
      config,
      {.vocab_size = 32064, .context_length = 4096, .layers = 32, .width = 3072, .mlp_width = 8192, .heads = 32});
  for (const char* key : {"attention_bias", "mlp_bias", "lm_head_bias"}) require_default(config[key], "false");
  // Phi-4-mini states a window longer than its context, and its layers are in truth global.
  const int window = window_size(config, 0) < model.dimensions.context_length ? window_size(config, 0) : 0;
  const MlpSpec mlp{.width = model.dimensions.mlp_width,
                    .activation = activation(config["hidden_act"], "silu"),
                    .gate_up = "gate_up_proj"};

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["rms_norm_eps"], 1e-5)});
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(false)});
  const Rotation rotation = decoder.rotation(config, {.share = 1, .trained_length = 4096, .yarn_is_longrope = true});
  decoder.head(decoder.blocks(embedded, [&](BlockBuilder& block) {
    block.window = window;
    const ValueId x = block.add_attention(
        phi3_attention(block, block.norm("input_layernorm", block.input, &BlockTaps::ln1), rotation));
    return block.add_mlp(gated_mlp(block, block.norm("post_attention_layernorm", x, &BlockTaps::ln2), mlp));
  }));
}

}  // namespace strop

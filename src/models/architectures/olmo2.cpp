// OLMo 2, which norms what attention and the MLP give, and not what they read.
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {

void describe_olmo2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  model.dimensions = decoder_dimensions(
      config,
      {.vocab_size = 50304, .context_length = 2048, .layers = 32, .width = 4096, .mlp_width = 11008, .heads = 32});
  require_default(config["clip_qkv"], "null");
  const bool bias = config["attention_bias"].boolean_or(false);
  const MlpSpec mlp{.width = model.dimensions.mlp_width, .activation = activation(config["hidden_act"], "silu")};

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["rms_norm_eps"], 1e-5)});
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(false)});
  const AttentionSpec attention{
      .rotation = decoder.rotation(config), .input_bias = bias, .output_bias = bias, .qk_norm = QkNorm::kAllHeads};
  decoder.head(decoder.blocks(embedded, [&](BlockBuilder& block) {
    ValueId x = self_attention(block, block.input, attention);
    x = block.add_attention(block.norm("post_attention_layernorm", x, &BlockTaps::ln1_post));
    return block.add_mlp(block.norm("post_feedforward_layernorm", gated_mlp(block, x, mlp), &BlockTaps::ln2_post));
  }));
}

}  // namespace strop

// gpt-oss: experts with biases and a clamped SwiGLU, attention with sinks, and windows in every other layer.
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {

void describe_gpt_oss(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  model.dimensions = decoder_dimensions(config, {.vocab_size = 201088,
                                                 .context_length = 131072,
                                                 .layers = 36,
                                                 .width = 2880,
                                                 .mlp_width = 2880,
                                                 .heads = 64,
                                                 .kv_heads = 8,
                                                 .head_size = 64,
                                                 .experts = 128,
                                                 .experts_per_token = 4});
  if (model.dimensions.experts == 0) config["num_local_experts"].reject("must be at least 1");
  require_default(config["swiglu_alpha"], "1.702");
  require_default(config["swiglu_limit"], "7");
  require_default(config["hidden_act"], R"("silu")");
  const bool bias = config["attention_bias"].boolean_or(true);
  const int window = window_size(config, 128);
  const RopeDefaults rope{
      .theta = 150000,
      .settings =
          R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})"};
  const ExpertsSpec experts{.activation = Activation::kClampedSwish,
                            .up_activation = Activation::kClampedLinear,
                            .layout = {.interleaved = true, .transposed = true},
                            .bias = true};

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["rms_norm_eps"], 1e-5)});
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(false)});
  const AttentionSpec attention{
      .rotation = decoder.rotation(config, rope), .input_bias = bias, .output_bias = bias, .has_sinks = true};
  decoder.head(decoder.blocks(embedded, [&](BlockBuilder& block) {
    const Json type = layer_entry(config["layer_types"], block.layer, block.d.layers);
    block.window = !type.is_null() ? layer_window(type, window) : block.layer % 2 == 0 ? window : 0;
    ValueId x = block.add_attention(
        self_attention(block, block.norm("input_layernorm", block.input, &BlockTaps::ln1), attention));
    x = block.norm("post_attention_layernorm", x, &BlockTaps::ln2);
    const ValueId routes = route_to_experts(block, x, {.module = "mlp.router", .bias = true});
    return block.add_mlp(block.output_of("mlp", routed_experts(block, x, routes, experts)));
  }));
}

}  // namespace strop

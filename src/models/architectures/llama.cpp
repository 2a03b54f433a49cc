// Llama, and the architectures that differ from it in details: Mistral, Mixtral, Qwen2, Qwen3, Qwen3 MoE and SmolLM3.
#include <algorithm>

#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

enum class Windows { kNever, kEveryLayer, kEveryLayerIfAsked, kLaterLayers, kLayersWithoutRope };
/// The last two only where the config asks for them.
enum class Biases { kNone, kQkv, kAttention, kAttentionAndMlp };

// The numbers are the defaults of transformers' config classes.
struct LlamaVariant {
  std::string_view type;
  Dimensions defaults;
  double epsilon = 1e-6;
  double theta = 1e4;
  bool tied = false;
  Biases biases = Biases::kNone;
  QkNorm qk_norm = QkNorm::kNone;
  Windows windows = Windows::kNever;
  int window = 4096;
  bool has_layers_without_rope = false;
};

// clang-format off
constexpr LlamaVariant kLlamaVariants[] = {
    {.type = "llama",
     .defaults = {.vocab_size = 32000, .context_length = 2048, .layers = 32, .width = 4096, .mlp_width = 11008,
                  .heads = 32},
     .biases = Biases::kAttentionAndMlp},
    {.type = "mistral",
     .defaults = {.vocab_size = 32000, .context_length = 131072, .layers = 32, .width = 4096, .mlp_width = 14336,
                  .heads = 32, .kv_heads = 8},
     .windows = Windows::kEveryLayer},
    {.type = "mixtral",
     .defaults = {.vocab_size = 32000, .context_length = 131072, .layers = 32, .width = 4096, .mlp_width = 14336,
                  .heads = 32, .kv_heads = 8, .experts = 8, .experts_per_token = 2},
     .epsilon = 1e-5, .theta = 1e6, .windows = Windows::kEveryLayer, .window = 0},
    {.type = "qwen2",
     .defaults = {.vocab_size = 151936, .context_length = 32768, .layers = 32, .width = 4096, .mlp_width = 22016,
                  .heads = 32, .kv_heads = 32},
     .biases = Biases::kQkv, .windows = Windows::kLaterLayers},
    {.type = "qwen3",
     .defaults = {.vocab_size = 151936, .context_length = 32768, .layers = 32, .width = 4096, .mlp_width = 22016,
                  .heads = 32, .kv_heads = 32, .head_size = 128},
     .biases = Biases::kAttention, .qk_norm = QkNorm::kEachHead, .windows = Windows::kLaterLayers},
    {.type = "qwen3_moe",
     .defaults = {.vocab_size = 151936, .context_length = 32768, .layers = 24, .width = 2048, .mlp_width = 6144,
                  .heads = 32, .kv_heads = 4, .experts = 128, .experts_per_token = 8, .expert_width = 768},
     .biases = Biases::kAttention, .qk_norm = QkNorm::kEachHead, .windows = Windows::kEveryLayerIfAsked},
    {.type = "smollm3",
     .defaults = {.vocab_size = 128256, .context_length = 32768, .layers = 36, .width = 2048, .mlp_width = 11008,
                  .heads = 16, .kv_heads = 4},
     .theta = 2e6, .tied = true, .biases = Biases::kAttentionAndMlp, .windows = Windows::kLayersWithoutRope,
     .window = 0, .has_layers_without_rope = true},
};
// clang-format on

// Despite its name, the list has 1 for a layer with RoPE.
bool has_rope(const Json& config, const BlockBuilder& block) {
  const Json entry = layer_entry(config["no_rope_layers"], block.layer, block.d.layers);
  if (!entry.is_null()) return entry.integer(0, 1) != 0;
  return (block.layer + 1) % dimension(config["no_rope_layer_interval"], 4) != 0;
}

// 0 for a layer that sees the whole sequence.
int llama_window(const Json& config, const LlamaVariant& variant, const BlockBuilder& block) {
  if (variant.windows == Windows::kNever) return 0;
  const bool enabled = variant.windows == Windows::kEveryLayer || config["use_sliding_window"].boolean_or(false);
  const int size = enabled ? window_size(config, variant.window) : 0;
  const Json type = layer_entry(config["layer_types"], block.layer, block.d.layers);
  if (!type.is_null()) return layer_window(type, size);
  if (size != 0 && variant.windows == Windows::kLaterLayers)
    return block.layer >= config["max_window_layers"].integer_or(28, 0, kMaxDimension) ? size : 0;
  return variant.windows == Windows::kLayersWithoutRope && has_rope(config, block) ? 0 : size;
}

bool has_experts(const Json& config, const BlockBuilder& block) {
  if (block.d.experts == 0 || (block.layer + 1) % dimension(config["decoder_sparse_step"], 1) != 0) return false;
  const Json dense = config["mlp_only_layers"];
  return dense.is_null() ||
         std::ranges::none_of(dense.elements(), [&](const Json& layer) { return layer.integer() == block.layer; });
}

ValueId llama_experts(const Json& config, bool is_mixtral, BlockBuilder& block, ValueId x) {
  RouterSpec router{.routing = {.renormalize = config["norm_topk_prob"].boolean_or(is_mixtral)}};
  ExpertsSpec experts{.activation = activation(config["hidden_act"], "silu")};
  if (is_mixtral) {
    require_default(config["norm_topk_prob"], "true");
    router.stored_as = "block_sparse_moe.gate";
    experts.list = "block_sparse_moe.experts";
    experts.names = kNumberedMlpNames;
  }
  return block.output_of("mlp", routed_experts(block, x, route_to_experts(block, x, router), experts));
}

}  // namespace

void describe_llama(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  const LlamaVariant& variant = *std::ranges::find(kLlamaVariants, model.architecture, &LlamaVariant::type);
  model.dimensions = decoder_dimensions(config, variant.defaults);
  if (variant.biases == Biases::kNone) require_default(config["attention_bias"], "false");
  if (variant.biases != Biases::kAttentionAndMlp) require_default(config["mlp_bias"], "false");
  const bool bias = variant.biases != Biases::kQkv && config["attention_bias"].boolean_or(false);
  const MlpSpec mlp{.width = model.dimensions.mlp_width,
                    .activation = activation(config["hidden_act"], "silu"),
                    .bias = config["mlp_bias"].boolean_or(false)};

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["rms_norm_eps"], variant.epsilon)},
                         "model.");
  const ValueId embedded = decoder.embed({.tied = config["tie_word_embeddings"].boolean_or(variant.tied)});
  const Rotation rotation = decoder.rotation(config, {.theta = variant.theta});
  decoder.head(decoder.blocks(embedded, [&](BlockBuilder& block) {
    block.window = llama_window(config, variant, block);
    const AttentionSpec attention{
        .rotation = !variant.has_layers_without_rope || has_rope(config, block) ? rotation : Rotation{},
        .input_bias = bias || variant.biases == Biases::kQkv,
        .output_bias = bias,
        .qk_norm = variant.qk_norm};
    ValueId x = block.add_attention(
        self_attention(block, block.norm("input_layernorm", block.input, &BlockTaps::ln1), attention));
    x = block.norm("post_attention_layernorm", x, &BlockTaps::ln2);
    return block.add_mlp(has_experts(config, block) ? llama_experts(config, variant.type == "mixtral", block, x)
                                                    : gated_mlp(block, x, mlp));
  }));
}

}  // namespace strop

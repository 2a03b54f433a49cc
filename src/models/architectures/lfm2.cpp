// LFM2, dense and with experts. Most layers have a gated short convolution in place of attention.
#include <algorithm>

#include "base/error.h"
#include "models/architectures.h"
#include "models/decoder_blocks.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

// clang-format off
constexpr Dimensions kLfm2Defaults{.vocab_size = 65536, .context_length = 128000, .layers = 32, .width = 2560,
                                   .mlp_width = 12288, .heads = 32, .kv_heads = 8};
constexpr Dimensions kLfm2MoeDefaults{.vocab_size = 65536, .context_length = 128000, .layers = 32, .width = 2048,
                                      .mlp_width = 7168, .heads = 32, .kv_heads = 8, .experts = 32,
                                      .experts_per_token = 4, .expert_width = 1792};
// clang-format on

int adjusted_mlp_width(const Json& config, int stated) {
  int width = dimension(config["block_ff_dim"], stated);
  if (!config["block_auto_adjust_ff_dim"].boolean_or(true)) return width;
  width = 2 * width / 3;
  const Json factor = config["block_ffn_dim_multiplier"];
  // A null here turns the rounding off too, unlike a missing key.
  if (!factor.is_null() || !config.contains("block_ffn_dim_multiplier")) {
    const double scaled = std::min<double>(positive_number(factor, 1) * width, kMaxDimension);
    width = round_up(static_cast<int>(scaled), dimension(config["block_multiple_of"], 256));
  }
  if (width == 0) config["block_auto_adjust_ff_dim"].reject("leaves the MLP no width");
  return width;
}

bool is_convolution(const Json& config, const BlockBuilder& block) {
  const Json entry = layer_entry(config["layer_types"], block.layer, block.d.layers);
  if (!entry.is_null()) return layer_type(entry, {"full_attention", "conv"}) == "conv";
  const Json attending = config["full_attn_idxs"];
  return !attending.is_null() &&
         std::ranges::none_of(attending.elements(), [&](const Json& layer) { return layer.integer() == block.layer; });
}

ValueId gated_convolution(const Json& config, BlockBuilder& block, ValueId x) {
  constexpr TensorClass kKind = TensorClass::kRecurrent;
  const int width = block.d.width;
  const bool bias = config["conv_bias"].boolean_or(false);
  const std::vector<ValueId> parts =
      block.stacked_linear("conv.in_proj", x, {{"B", kKind, width}, {"C", kKind, width}, {"x", kKind, width}}, bias);
  x = short_convolution(block, block.b.multiply(block.name("conv.Bx"), parts[0], parts[2]),
                        {.module = "conv.conv", .taps = dimension(config["conv_L_cache"], 3), .bias = bias});
  x = block.b.multiply(block.name("conv.gated"), x, parts[1]);
  return block.output_of("conv", block.linear("conv.out_proj", x, kKind, width, bias));
}

ValueId lfm2_experts(const Json& config, BlockBuilder& block, ValueId x) {
  Routing routing{.sigmoid = true,
                  .renormalize = config["norm_topk_prob"].boolean_or(true),
                  .epsilon = 1e-6F,
                  .scale = static_cast<float>(positive_number(config["routed_scaling_factor"], 1))};
  if (config["use_expert_bias"].boolean_or(true))
    routing.selection_bias = block.weights.vector(block.name("feed_forward.expert_bias"), block.d.experts);
  const ValueId routes = route_to_experts(block, x, {.module = "feed_forward.gate", .routing = routing});
  const ExpertsSpec experts{
      .activation = Activation::kSilu, .module = "feed_forward.experts", .names = kNumberedMlpNames};
  return block.output_of("feed_forward", routed_experts(block, x, routes, experts));
}

}  // namespace

void describe_lfm2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Json& config = checkpoint.config();
  const bool is_moe = model.architecture == "lfm2_moe";
  Dimensions& d = model.dimensions = decoder_dimensions(config, is_moe ? kLfm2MoeDefaults : kLfm2Defaults);
  if (!is_moe) d.mlp_width = adjusted_mlp_width(config, d.mlp_width);
  require_default(config["block_use_swiglu"], "true");
  const int dense_layers = d.experts == 0 ? d.layers : config["num_dense_layers"].integer_or(2, 0, kMaxDimension);
  const MlpSpec mlp{
      .width = d.mlp_width, .activation = Activation::kSilu, .module = "feed_forward", .names = kNumberedMlpNames};

  DecoderBuilder decoder(checkpoint, policy, model, {.epsilon = epsilon(config["norm_eps"], 1e-5)});
  const ValueId embedded =
      decoder.embed({.tied = config["tie_embedding"].boolean_or(config["tie_word_embeddings"].boolean_or(true))});
  const AttentionSpec attention{.rotation = decoder.rotation(config, {.theta = 1e6}),
                                .qk_norm = QkNorm::kEachHead,
                                .query_norm = "q_layernorm",
                                .key_norm = "k_layernorm",
                                .output = "out_proj"};
  const ValueId last = decoder.blocks(embedded, [&](BlockBuilder& block) {
    ValueId x = block.norm("operator_norm", block.input, &BlockTaps::ln1);
    x = is_convolution(config, block) ? gated_convolution(config, block, x) : self_attention(block, x, attention);
    x = block.norm("ffn_norm", block.add_attention(x), &BlockTaps::ln2);
    return block.add_mlp(block.layer < dense_layers ? gated_mlp(block, x, mlp) : lfm2_experts(config, block, x));
  });
  decoder.head(last, {.norm = "embedding_norm"});
}

}  // namespace strop

// The text models of Gemma 2, Gemma 3 and Gemma 4.
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/architectures.h"
#include "models/architectures/gemma_config.h"
#include "models/cache_layout.h"
#include "models/config.h"
#include "models/decoder_blocks.h"

namespace strop {
namespace {

class Gemma {
 public:
  Gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, const GemmaConfig& config)
      : config_(config),
        d_(config.dimensions),
        activation_(activation(config.text["hidden_activation"], "gelu_pytorch_tanh")),
        epsilon_(epsilon(config.text["rms_norm_eps"], 1e-6)),
        decoder_(checkpoint, policy, model, {.epsilon = epsilon_, .adds_one = !config.is_gemma4}),
        b_(decoder_.b) {}

  void describe(bool tied) {
    const ValueId embedded = decoder_.embed({.tied = tied, .multiplier = root(d_.width)});
    const ValueId ple = config_.ple_width == 0 ? kAbsent : per_layer_inputs(embedded);
    if (config_.is_gemma2) only_rotation_ = decoder_.rotation(config_.text);
    // With a copy, an edit of the first block's input leaves the per-layer inputs alone.
    const ValueId first = ple == kAbsent ? embedded : b_.scale("inputs_embeds", embedded, 1);
    const ValueId last = decoder_.blocks(first, [&](BlockBuilder& block) { return write_block(block, ple); });
    decoder_.head(last, {.softcap = config_.softcap});
  }

 private:
  static float root(double value) { return static_cast<float>(std::sqrt(value)); }

  // Every layer's share, side by side: the token's row of the table, mixed with a projection of its embedding.
  ValueId per_layer_inputs(ValueId embeddings) {
    ModelGraph& model = decoder_.model;
    const int width = d_.layers * config_.ple_width;
    model.ple_table =
        decoder_.weights.table("embed_tokens_per_layer.weight", TensorClass::kPleTable, config_.ple_rows, width);
    model.ple_rows = b_.input("embed_tokens_per_layer.rows", width);
    ValueId x = decoder_.linear("per_layer_model_projection", embeddings, TensorClass::kPleProjections, width);
    x = b_.scale("per_layer_model_projection.scaled", x, root(1.0 / d_.width));
    x = decoder_.norm("per_layer_projection_norm", x, config_.ple_width);
    const ValueId rows = b_.scale("embed_tokens_per_layer", model.ple_rows, root(config_.ple_width));
    return b_.scale("per_layer_inputs", b_.add("per_layer_inputs.sum", x, rows), root(0.5));
  }

  ValueId write_block(BlockBuilder& block, ValueId ple) {
    const GemmaLayer layer = config_.layer(block.layer);
    block.window = layer.window;
    ValueId x = attention(block, block.norm("input_layernorm", block.input, &BlockTaps::ln1), layer);
    const ValueId middle = block.add_attention(block.norm("post_attention_layernorm", x, &BlockTaps::ln1_post));
    x = gated_mlp(block, block.norm("pre_feedforward_layernorm", middle, &BlockTaps::ln2),
                  {.width = layer.mlp_width, .activation = activation_});
    if (d_.experts != 0) {
      x = block.norm("post_feedforward_layernorm_1", x);
      x = b_.add(block.name("mlp_and_experts"), x, block.norm("post_feedforward_layernorm_2", experts(block, middle)));
    }
    x = block.add_mlp(block.norm("post_feedforward_layernorm", x, &BlockTaps::ln2_post));
    if (ple != kAbsent) {
      const ValueId update = block.norm("post_per_layer_input_norm", per_layer_update(block, x, ple));
      x = b_.add(block.name("per_layer_residual"), update, x);
    }
    if (!config_.is_gemma4) return x;
    return b_.scale(block.name("scaled"), x, block.weights.floats(block.name("layer_scalar"), {1})[0]);
  }

  const Rotation& rotation(const GemmaLayer& layer) {
    if (config_.is_gemma2) return only_rotation_;
    const auto [entry, added] = rotations_.try_emplace({layer.window, layer.head_size});
    if (added) {
      const char* name = layer.window != 0 ? "rotary_emb.sliding_attention" : "rotary_emb.full_attention";
      entry->second = decoder_.rotation(config_.rope(layer), layer.head_size, name);
    }
    return entry->second;
  }

  ValueId head_norm(const std::string& name, ValueId x, const GemmaLayer& layer) {
    return config_.is_gemma2 ? x : decoder_.norm(name, x, layer.head_size);
  }

  ValueId attention(BlockBuilder& block, ValueId x, const GemmaLayer& layer) {
    const std::string name = block.name("self_attn");
    const bool bias = config_.text["attention_bias"].boolean_or(false);
    const auto project = [&](const char* module, ValueId input, int columns) {
      return block.linear(module, input, attention_class(layer.window != 0), columns, bias);
    };
    BlockTaps& t = block.taps;
    t.q = project("self_attn.q_proj", x, d_.heads * layer.head_size);
    if (!layer.shares_kv) {
      t.k = project("self_attn.k_proj", x, layer.kv_heads * layer.head_size);
      t.v = layer.keys_are_values ? t.k : project("self_attn.v_proj", x, layer.kv_heads * layer.head_size);
      write_cache(name, layer, t);
    }
    const ValueId queries = head_norm(name + ".q_norm", t.q, layer);
    t.rot_q = b_.rotate(name + ".rotated_queries", queries, rotation(layer).angles);
    t.z = b_.attend(name, {.queries = t.rot_q,
                           .cache = latest_cache(name, layer),
                           .scale = config_.attention_scale,
                           .softcap = config_.attention_softcap});
    t.projected = project("self_attn.o_proj", t.z, d_.width);
    return block.output_of("self_attn", t.projected);
  }

  void write_cache(const std::string& name, const GemmaLayer& layer, BlockTaps& t) {
    const ValueId keys = head_norm(name + ".k_norm", t.k, layer);
    const Rotation& rope = rotation(layer);
    t.rot_k = b_.rotate(name + ".rotated_keys", keys, rope.angles);
    ValueId values = t.v;
    if (config_.is_gemma4) values = b_.norm(name + ".v_norm", values, {false, epsilon_, b_.unit_gain(layer.head_size)});
    const CacheId cache = b_.cache(cache_layout(
        decoder_.policy.kv(),
        {.heads = layer.kv_heads, .head_size = layer.head_size, .window = layer.window, .rope_pairs = rope.pairs}));
    b_.write_cache(cache, t.rot_k, values);
    caches_by_window_[layer.window] = cache;
  }

  // A layer that shares KV writes no cache, so the compiler runs it only for the rows whose logits are wanted.
  CacheId latest_cache(const std::string& name, const GemmaLayer& layer) const {
    const auto entry = caches_by_window_.find(layer.window);
    if (entry != caches_by_window_.end()) {
      const CacheLayout& cache = decoder_.model.graph.caches[entry->second];
      if (cache.head_size == layer.head_size && cache.heads == layer.kv_heads) return entry->second;
    }
    config_.text["num_kv_shared_layers"].reject(
        fmt::format("makes {} share keys and values, but no earlier layer of its type and head size has any", name));
  }

  // The router and the experts each norm the residual for themselves.
  ValueId experts(BlockBuilder& block, ValueId residual) {
    std::vector<float> gain = block.weights.floats(block.name("router.scale"), {d_.width});
    for (float& value : gain) value *= root(1.0 / d_.width);
    const ValueId normed = b_.norm(block.name("router.norm"), residual, {false, epsilon_, b_.vector(std::move(gain))});
    const Routing routing{.expert_scales = block.weights.vector(block.name("router.per_expert_scale"), d_.experts)};
    const ValueId routes = route_to_experts(block, normed, {.module = "router.proj", .routing = routing});
    return routed_experts(block, block.norm("pre_feedforward_layernorm_2", residual), routes,
                          {.activation = activation_, .module = "experts"});
  }

  ValueId per_layer_update(BlockBuilder& block, ValueId x, ValueId ple) {
    const int width = config_.ple_width;
    const ValueId gate = block.linear("per_layer_input_gate", x, TensorClass::kPleProjections, width);
    const ValueId active = b_.activate(block.name("act_fn"), gate, activation_);
    x = b_.multiply(block.name("per_layer_gated"), active,
                    b_.slice(block.name("per_layer_input"), ple, block.layer * width, width));
    return block.linear("per_layer_projection", x, TensorClass::kPleProjections, d_.width);
  }

  const GemmaConfig& config_;
  const Dimensions& d_;
  Activation activation_;
  float epsilon_;
  DecoderBuilder decoder_;
  Builder& b_;
  Rotation only_rotation_;                             ///< Gemma 2's
  std::map<std::pair<int, int>, Rotation> rotations_;  ///< by window and head size
  std::map<int, CacheId> caches_by_window_;
};

}  // namespace

void describe_gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const GemmaConfig config(checkpoint.config());
  model.dimensions = config.dimensions;
  Gemma(checkpoint, policy, model, config).describe(checkpoint.config()["tie_word_embeddings"].boolean_or(true));
}

}  // namespace strop

// The text models of Gemma 3 and Gemma 4.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "models/architectures.h"
#include "models/architectures/gemma_config.h"
#include "models/cache_layout.h"
#include "models/config.h"
#include "models/weight_reader.h"

namespace strop {
namespace {

// Beside vision and audio towers, the text model has had several prefixes.
std::string text_model_prefix(const Checkpoint& checkpoint) {
  for (const char* prefix : {"model.language_model.", "language_model.model.", "language_model."}) {
    const auto next = checkpoint.tensors().lower_bound(prefix);
    if (next != checkpoint.tensors().end() && next->first.starts_with(prefix)) return prefix;
  }
  return "model.";
}

class Gemma {
 public:
  Gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, const GemmaConfig& config)
      : config_(config),
        d_(config.dimensions),
        activation_(activation(config.text["hidden_activation"], "gelu_pytorch_tanh")),
        epsilon_(epsilon(config.text["rms_norm_eps"], 1e-6)),
        policy_(policy),
        model_(model),
        weights_(checkpoint, policy, model, text_model_prefix(checkpoint)),
        b_(model.graph) {}

  ValueId logits(bool tied) {
    weights_.require_no_more_layers("layers");
    const auto vocabulary = weights_.vocabulary("embed_tokens.weight", tied);
    ValueId x = b_.embed_tokens("embed_tokens.rows", vocabulary.embedding);
    x = b_.scale("embed_tokens", x, root(d_.width));
    const ValueId ple = config_.ple_width == 0 ? kAbsent : per_layer_inputs(x);
    for (int layer = 0; layer < d_.layers; ++layer) x = block(layer, x, ple);
    x = norm("norm", x, d_.width);
    if (config_.softcap == 0) return b_.linear("lm_head", x, {vocabulary.head});
    // Dividing before the head is a hundredth of the work, and lets tanh fuse into it.
    x = b_.linear("lm_head", b_.scale("norm.over_softcap", x, 1 / config_.softcap), {vocabulary.head});
    return b_.scale("logits", b_.activate("lm_head.tanh", x, Activation::kTanh), config_.softcap);
  }

 private:
  struct Rotation {
    ValueId angles;
    int pairs;  ///< that turn at all
  };

  static float root(double value) { return static_cast<float>(std::sqrt(value)); }

  // Every layer's share, side by side: the token's row of the table, mixed with a projection of its embedding.
  ValueId per_layer_inputs(ValueId embeddings) {
    const int width = d_.layers * config_.ple_width;
    model_.ple_table = weights_.table("embed_tokens_per_layer.weight", TensorClass::kPleTable, config_.ple_rows, width);
    model_.ple_rows = b_.input("embed_tokens_per_layer.rows", width);
    ValueId x = linear("per_layer_model_projection", embeddings, TensorClass::kPleProjections, width);
    x = b_.scale("per_layer_model_projection.scaled", x, root(1.0 / d_.width));
    x = norm("per_layer_projection_norm", x, config_.ple_width);
    const ValueId rows = b_.scale("embed_tokens_per_layer", model_.ple_rows, root(config_.ple_width));
    return b_.scale("per_layer_inputs", b_.add("per_layer_inputs.sum", x, rows), root(0.5));
  }

  ValueId block(int index, ValueId x, ValueId ple) {
    const Builder::Layer in_layer(b_, index);
    const std::string name = fmt::format("layers.{}", index);
    const GemmaLayer layer = config_.layer(index);
    BlockTaps t{.resid_pre = x};
    const auto block_norm = [&](const char* module, ValueId input) {
      t.modules.push_back({module, norm(name + "." + module, input, d_.width)});
      return t.modules.back().value;
    };
    t.attn_out = block_norm("post_attention_layernorm",
                            attention(name + ".self_attn", block_norm("input_layernorm", x), layer, t));
    t.resid_mid = b_.add(name + ".residual", t.attn_out, x);
    t.mlp_out = block_norm("post_feedforward_layernorm",
                           mlp(name + ".mlp", block_norm("pre_feedforward_layernorm", t.resid_mid), layer, t));
    x = b_.add(config_.is_gemma4 ? name + ".mlp_residual" : name, t.mlp_out, t.resid_mid);
    if (ple != kAbsent) {
      const ValueId update = block_norm("post_per_layer_input_norm", per_layer_update(name, x, ple, index, t));
      x = b_.add(name + ".per_layer_residual", update, x);
    }
    t.resid_post = config_.is_gemma4 ? b_.scale(name, x, weights_.floats(name + ".layer_scalar", {1})[0]) : x;
    add_block_taps(model_.taps, Stack::kOnly, index, name, t);
    return t.resid_post;
  }

  ValueId norm(const std::string& name, ValueId x, int width) {
    std::vector<float> gain = weights_.floats(name + ".weight", {width});
    if (!config_.is_gemma4) {
      for (float& value : gain) value += 1;
    }
    return b_.norm(name, x, {false, epsilon_, b_.vector(std::move(gain))});
  }

  ValueId linear(const std::string& name, ValueId x, TensorClass kind, int columns, bool bias = false) {
    return b_.linear(name, x, weights_.linear(name, kind, columns, b_.width(x), bias));
  }

  const Rotation& rotation(const GemmaLayer& layer) {
    const auto [entry, added] = rotations_.try_emplace({layer.window, layer.head_size});
    if (added) {
      const Rope rope = config_.rope(layer);
      const char* name = layer.window != 0 ? "rotary_emb.sliding_attention" : "rotary_emb.full_attention";
      const auto pairs = std::ranges::count_if(rope.frequencies, [](float frequency) { return frequency != 0; });
      entry->second = {b_.rotary_angles(name, rope.frequencies, rope.scale), static_cast<int>(pairs)};
    }
    return entry->second;
  }

  ValueId attention(const std::string& name, ValueId x, const GemmaLayer& layer, BlockTaps& t) {
    const bool bias = config_.text["attention_bias"].boolean_or(false);
    const auto project = [&](const char* module, ValueId input, int columns) {
      const ValueId output = linear(name + "." + module, input, attention_class(layer.window != 0), columns, bias);
      t.modules.push_back({std::string("self_attn.") + module, output});
      return output;
    };
    t.q = project("q_proj", x, d_.heads * layer.head_size);
    if (!layer.shares_kv) {
      t.k = project("k_proj", x, layer.kv_heads * layer.head_size);
      t.v = layer.keys_are_values ? t.k : project("v_proj", x, layer.kv_heads * layer.head_size);
      write_cache(name, layer, t.k, t.v);
    }
    ValueId queries = norm(name + ".q_norm", t.q, layer.head_size);
    queries = b_.rotate(name + ".rotated_queries", queries, rotation(layer).angles);
    t.z = b_.attend(name, queries, latest_cache(name, layer), config_.attention_scale);
    const ValueId output = project("o_proj", t.z, d_.width);
    t.modules.push_back({"self_attn", output});
    return output;
  }

  void write_cache(const std::string& name, const GemmaLayer& layer, ValueId keys, ValueId values) {
    keys = norm(name + ".k_norm", keys, layer.head_size);
    const Rotation& rope = rotation(layer);
    keys = b_.rotate(name + ".rotated_keys", keys, rope.angles);
    if (config_.is_gemma4) values = b_.norm(name + ".v_norm", values, {false, epsilon_, b_.unit_gain(layer.head_size)});
    const CacheId cache =
        b_.cache(cache_layout(policy_.kv(), {layer.kv_heads, layer.head_size, layer.window, rope.pairs}));
    b_.write_cache(cache, keys, values);
    caches_by_window_[layer.window] = cache;
  }

  // A layer that shares KV writes no cache, so the compiler runs it only for the rows whose logits are wanted.
  CacheId latest_cache(const std::string& name, const GemmaLayer& layer) const {
    const auto entry = caches_by_window_.find(layer.window);
    if (entry != caches_by_window_.end()) {
      const CacheLayout& cache = model_.graph.caches[entry->second];
      if (cache.head_size == layer.head_size && cache.heads == layer.kv_heads) return entry->second;
    }
    config_.text["num_kv_shared_layers"].reject(
        fmt::format("makes {} share keys and values, but no earlier layer of its type and head size has any", name));
  }

  ValueId mlp(const std::string& name, ValueId x, const GemmaLayer& layer, BlockTaps& t) {
    const TensorClass kind = mlp_class(layer.window != 0);
    t.mlp_pre = linear(name + ".gate_proj", x, kind, layer.mlp_width);
    t.mlp_pre_linear = linear(name + ".up_proj", x, kind, layer.mlp_width);
    t.mlp_post = b_.multiply(name + ".gated", b_.activate(name + ".act_fn", t.mlp_pre, activation_), t.mlp_pre_linear);
    const ValueId output = linear(name + ".down_proj", t.mlp_post, kind, d_.width);
    t.modules.insert(
        t.modules.end(),
        {{"mlp.gate_proj", t.mlp_pre}, {"mlp.up_proj", t.mlp_pre_linear}, {"mlp.down_proj", output}, {"mlp", output}});
    return output;
  }

  ValueId per_layer_update(const std::string& name, ValueId x, ValueId ple, int layer, BlockTaps& t) {
    const int width = config_.ple_width;
    const ValueId gate = linear(name + ".per_layer_input_gate", x, TensorClass::kPleProjections, width);
    const ValueId active = b_.activate(name + ".act_fn", gate, activation_);
    x = b_.multiply(name + ".per_layer_gated", active, b_.slice(name + ".per_layer_input", ple, layer * width, width));
    x = linear(name + ".per_layer_projection", x, TensorClass::kPleProjections, d_.width);
    t.modules.insert(t.modules.end(), {{"per_layer_input_gate", gate}, {"per_layer_projection", x}});
    return x;
  }

  const GemmaConfig& config_;
  const Dimensions& d_;
  Activation activation_;
  float epsilon_;
  const Policy& policy_;
  ModelGraph& model_;
  WeightReader weights_;
  Builder b_;
  std::map<std::pair<int, int>, Rotation> rotations_;  ///< by window and head size
  std::map<int, CacheId> caches_by_window_;
};

}  // namespace

void describe_gemma(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const GemmaConfig config(checkpoint.config());
  model.dimensions = config.dimensions;
  const bool tied = checkpoint.config()["tie_word_embeddings"].boolean_or(true);
  model.logits = Gemma(checkpoint, policy, model, config).logits(tied);
}

}  // namespace strop

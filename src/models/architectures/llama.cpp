// Llama, and the architectures that differ from it in details: Mistral, Qwen2 and Qwen3.
#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/blocks.h"
#include "models/cache_layout.h"
#include "models/config.h"
#include "models/rope.h"
#include "models/weight_reader.h"

namespace strop {
namespace {

enum class Windows { kNever, kEveryLayer, kByLayer };

// The numbers are the defaults of transformers' config classes; 0 stands for one that follows from other keys.
struct Variant {
  int vocab_size;
  int mlp_width;
  int context_length;
  int kv_heads = 0;
  int head_size = 0;
  Windows windows = Windows::kNever;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
};

Variant read_variant(const std::string& type, const Json& config) {
  if (type == "mistral") return {32000, 14336, 131072, 8, 0, Windows::kEveryLayer};
  if (type == "qwen2") return {151936, 22016, 32768, 32, 0, Windows::kByLayer, true};
  const bool bias = config["attention_bias"].boolean_or(false);
  if (type == "qwen3") return {151936, 22016, 32768, 32, 128, Windows::kByLayer, bias, bias, false, true};
  return {32000, 11008, 2048, 0, 0, Windows::kNever, bias, bias, config["mlp_bias"].boolean_or(false)};
}

Dimensions read_dimensions(const Json& config, const Variant& variant) {
  Dimensions d{.vocab_size = dimension(config["vocab_size"], variant.vocab_size),
               .context_length = dimension(config["max_position_embeddings"], variant.context_length),
               .layers = dimension(config["num_hidden_layers"], 32),
               .width = dimension(config["hidden_size"], 4096),
               .mlp_width = dimension(config["intermediate_size"], variant.mlp_width),
               .heads = dimension(config["num_attention_heads"], 32)};
  // A null here means one KV head for each query head, unlike a missing key.
  const bool by_default = !config.contains("num_key_value_heads") && variant.kv_heads != 0;
  d.kv_heads = dimension(config["num_key_value_heads"], by_default ? variant.kv_heads : d.heads);
  d.head_size = dimension(config["head_dim"], variant.head_size != 0 ? variant.head_size : d.width / d.heads);
  if (d.heads % d.kv_heads != 0) {
    config["num_key_value_heads"].reject(
        fmt::format("is {}, which does not divide num_attention_heads, {}", d.kv_heads, d.heads));
  }
  if (d.head_size == 0 || d.head_size % 2 != 0 || d.head_size > kMaxDimension / d.heads) {
    config["head_dim"].reject(fmt::format("comes to {}; with {} heads it must be even and from 2 to {}", d.head_size,
                                          d.heads, kMaxDimension / d.heads));
  }
  return d;
}

// 0 for a layer that sees the whole sequence.
int read_window(const Json& config, Windows windows, int layer) {
  if (windows == Windows::kNever) return 0;
  const int size = dimension(config["sliding_window"], config.contains("sliding_window") ? 0 : 4096);
  const Json types = config["layer_types"];
  if (windows == Windows::kEveryLayer && types.is_null()) return size;
  const bool enabled = size != 0 && (windows == Windows::kEveryLayer || config["use_sliding_window"].boolean_or(false));
  if (types.is_null())
    return enabled && layer >= config["max_window_layers"].integer_or(28, 0, kMaxDimension) ? size : 0;

  const Json type = types.at(layer);
  if (type.string() == "full_attention") return 0;
  if (type.string() != "sliding_attention") {
    type.reject(fmt::format("must be full_attention or sliding_attention, found {}", type.dump()));
  }
  if (!enabled) type.reject("is sliding_attention, but use_sliding_window or sliding_window turns windows off");
  return size;
}

class Llama {
 public:
  Llama(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, const Variant& variant)
      : config_(checkpoint.config()),
        d_(model.dimensions),
        variant_(variant),
        kv_(policy.kv()),
        weights_(checkpoint, policy, model, "model."),
        b_(model.graph),
        taps_(model.taps) {}

  ValueId logits(const Rope& rope) {
    weights_.require_no_more_layers("layers");
    const auto vocabulary =
        weights_.vocabulary("embed_tokens.weight", config_["tie_word_embeddings"].boolean_or(false));
    ValueId x = b_.embed_tokens("embed_tokens", vocabulary.embedding);
    const ValueId angles = b_.rotary_angles("rotary_emb", rope.frequencies, rope.scale);
    for (int layer = 0; layer < d_.layers; ++layer) x = block(layer, x, angles);
    return b_.linear("lm_head", norm("norm", x, d_.width), {vocabulary.head});
  }

 private:
  ValueId block(int layer, ValueId x, ValueId angles) {
    const Builder::Layer in_layer(b_, layer);
    const std::string name = fmt::format("layers.{}", layer);
    const int window = read_window(config_, variant_.windows, layer);
    BlockTaps t{.resid_pre = x};
    const ValueId first = norm(name + ".input_layernorm", x, d_.width);
    t.attn_out = attention(name + ".self_attn", first, angles, window, t);
    t.resid_mid = b_.add(name + ".residual", t.attn_out, x);
    const ValueId second = norm(name + ".post_attention_layernorm", t.resid_mid, d_.width);
    t.mlp_out = mlp(name + ".mlp", second, mlp_class(window != 0), t);
    t.resid_post = b_.add(name, t.mlp_out, t.resid_mid);
    t.modules = {{"input_layernorm", first},
                 {"self_attn.q_proj", t.q},
                 {"self_attn.k_proj", t.k},
                 {"self_attn.v_proj", t.v},
                 {"self_attn.o_proj", t.attn_out},
                 {"self_attn", t.attn_out},
                 {"post_attention_layernorm", second},
                 {"mlp.gate_proj", t.mlp_pre},
                 {"mlp.up_proj", t.mlp_pre_linear},
                 {"mlp.down_proj", t.mlp_out},
                 {"mlp", t.mlp_out}};
    add_block_taps(taps_, Stack::kOnly, layer, name, t);
    return t.resid_post;
  }

  ValueId norm(const std::string& name, ValueId x, int width) {
    return b_.norm(name, x, {false, epsilon(config_["rms_norm_eps"], 1e-6), weights_.vector(name + ".weight", width)});
  }

  ValueId linear(const std::string& name, ValueId x, TensorClass kind, int columns, bool bias) {
    return b_.linear(name, x, weights_.linear(name, kind, columns, b_.width(x), bias));
  }

  ValueId attention(const std::string& name, ValueId x, ValueId angles, int window, BlockTaps& t) {
    const TensorClass kind = attention_class(window != 0);
    const auto project = [&](const char* module, int heads) {
      return linear(name + module, x, kind, heads * d_.head_size, variant_.qkv_bias);
    };
    t.q = project(".q_proj", d_.heads);
    t.k = project(".k_proj", d_.kv_heads);
    t.v = project(".v_proj", d_.kv_heads);
    AttentionInputs inputs{t.q, t.k, t.v, angles};
    if (variant_.qk_norm) {
      inputs.queries = norm(name + ".q_norm", inputs.queries, d_.head_size);
      inputs.keys = norm(name + ".k_norm", inputs.keys, d_.head_size);
    }
    const CacheLayout cache = cache_layout(kv_, {d_.kv_heads, d_.head_size, window, d_.head_size / 2});
    t.z = cached_attention(b_, name, inputs, cache, static_cast<float>(1 / std::sqrt(d_.head_size)));
    return linear(name + ".o_proj", t.z, kind, d_.width, variant_.output_bias);
  }

  ValueId mlp(const std::string& name, ValueId x, TensorClass kind, BlockTaps& t) {
    t.mlp_pre = linear(name + ".gate_proj", x, kind, d_.mlp_width, variant_.mlp_bias);
    t.mlp_pre_linear = linear(name + ".up_proj", x, kind, d_.mlp_width, variant_.mlp_bias);
    const ValueId active = b_.activate(name + ".act_fn", t.mlp_pre, activation(config_["hidden_act"], "silu"));
    t.mlp_post = b_.multiply(name + ".gated", active, t.mlp_pre_linear);
    return linear(name + ".down_proj", t.mlp_post, kind, d_.width, variant_.mlp_bias);
  }

  const Json& config_;
  const Dimensions& d_;
  Variant variant_;
  KvPolicy kv_;
  WeightReader weights_;
  Builder b_;
  std::vector<Tap>& taps_;
};

}  // namespace

void describe_llama(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Variant variant = read_variant(model.architecture, checkpoint.config());
  model.dimensions = read_dimensions(checkpoint.config(), variant);
  const Rope rope = read_rope(checkpoint.config(), model.dimensions.head_size, model.dimensions.context_length);
  model.dimensions.context_length = rope.context_length;
  model.logits = Llama(checkpoint, policy, model, variant).logits(rope);
}

}  // namespace strop

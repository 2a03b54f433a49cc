#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/cache_layout.h"
#include "models/config.h"
#include "models/weight_reader.h"

namespace strop {
namespace {

// Relative positions set no limit. This one keeps an encoder's memory in bounds.
constexpr int kT5Context = 16384;

Dimensions t5_dimensions(const Json& config, bool multilingual) {
  Dimensions d{.vocab_size = dimension(config["vocab_size"], multilingual ? 250112 : 32128),
               .context_length = kT5Context,
               .layers = dimension(config["num_layers"], multilingual ? 8 : 6),
               .width = dimension(config["d_model"], 512),
               .mlp_width = dimension(config["d_ff"], multilingual ? 1024 : 2048),
               .heads = dimension(config["num_heads"], multilingual ? 6 : 8),
               .head_size = dimension(config["d_kv"], 64)};
  if (std::int64_t{d.heads} * d.head_size > kMaxDimension) config["d_kv"].reject("is too large for num_heads");
  d.kv_heads = d.heads;
  return d;
}

// Half of the buckets hold one distance each, and the rest widen geometrically. Some distances lie exactly on a
// border, so this rounds as transformers does: in fp32, in its order.
int distance_bucket(int distance, int buckets, int max_distance) {
  const int exact = buckets / 2;
  if (distance < exact) return distance;
  const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                      static_cast<float>(std::log(static_cast<double>(max_distance) / exact));
  return std::min(exact + static_cast<int>(share * static_cast<float>(buckets - exact)), buckets - 1);
}

class T5 {
 public:
  T5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model)
      : config_(checkpoint.config()),
        model_(model),
        d_(model.dimensions),
        policy_(policy),
        weights_(checkpoint, policy, model, ""),
        b_(model.graph) {
    read_feed_forward();
  }

  ValueId logits(int encoder_layers) {
    weights_.require_no_more_layers("encoder.block", encoder_layers);
    weights_.require_no_more_layers("decoder.block", d_.layers);
    // The flag tie_word_embeddings says whether the output is scaled, and the file whether the head is the embedding.
    const auto vocabulary = weights_.vocabulary("shared.weight", true);
    const ValueId memory = encoder(vocabulary.embedding, encoder_layers);
    ValueId x = decoder(vocabulary.embedding, memory);
    if (model_.architecture == "t5" &&
        config_["scale_decoder_outputs"].boolean_or(config_["tie_word_embeddings"].boolean_or(true))) {
      x = b_.scale("decoder.scaled_output", x, static_cast<float>(1 / std::sqrt(d_.width)));
    }
    return b_.linear("lm_head", x, {vocabulary.head});
  }

 private:
  void read_feed_forward() {
    const Json kind = config_["feed_forward_proj"];
    const std::string name = kind.string_or(model_.architecture == "t5" ? "relu" : "gated-gelu");
    const bool gated = name.starts_with("gated-");
    const std::string function = name == "gated-gelu" ? "gelu_new" : name.substr(gated ? name.find('-') + 1 : 0);
    gated_ = config_["is_gated_act"].boolean_or(gated);
    activation_ = activation(config_["dense_act_fn"], function.c_str());
  }

  CacheId cache(CacheKind kind) {
    CacheLayout layout = cache_layout(policy_.kv(), {.heads = d_.heads, .head_size = d_.head_size});
    layout.kind = kind;
    return b_.cache(layout);
  }

  static std::vector<ModuleOutput> modules_of(const BlockTaps& t, const std::string& last) {
    return {{"layer.0.SelfAttention.q", t.q},
            {"layer.0.SelfAttention.k", t.k},
            {"layer.0.SelfAttention.v", t.v},
            {"layer.0.SelfAttention", t.attn_out},
            {"layer.0", t.resid_mid},
            {last + ".DenseReluDense", t.mlp_out},
            {last, t.resid_post}};
  }

  ValueId encoder(MatrixId embedding, int layers) {
    const VectorId bias = position_bias("encoder", true);
    const CacheId shared = cache(CacheKind::kBidirectional);
    ValueId x = b_.embed_tokens("encoder.embed_tokens", embedding);
    add_embedding_taps(model_, Stack::kEncoder, x);
    for (int layer = 0; layer < layers; ++layer) {
      const Builder::Layer in_layer(b_, layer);
      const std::string name = fmt::format("encoder.block.{}", layer);
      BlockTaps t{.resid_pre = x};
      self_attention(name + ".layer.0", shared, bias, t);
      x = feed_forward(name + ".layer.1", t.resid_mid, t);
      t.modules = modules_of(t, "layer.1");
      add_block_taps(model_, Stack::kEncoder, layer, name, t);
    }
    return add_final_norm_tap(model_, Stack::kEncoder, norm("encoder.final_layer_norm", x));
  }

  ValueId decoder(MatrixId embedding, ValueId memory) {
    const VectorId bias = position_bias("decoder", false);
    ValueId x = b_.embed_tokens("decoder.embed_tokens", embedding);
    add_embedding_taps(model_, Stack::kDecoder, x);
    for (int layer = 0; layer < d_.layers; ++layer) {
      const Builder::Layer in_layer(b_, layer);
      const std::string name = fmt::format("decoder.block.{}", layer);
      BlockTaps t{.resid_pre = x};
      self_attention(name + ".layer.0", cache(CacheKind::kCausal), bias, t);
      cross_attention(name + ".layer.1", memory, t);
      x = feed_forward(name + ".layer.2", t.resid_mid_cross, t);
      t.modules = modules_of(t, "layer.2");
      t.modules.push_back({"layer.1.EncDecAttention", t.cross_attn_out});
      t.modules.push_back({"layer.1", t.resid_mid_cross});
      add_block_taps(model_, Stack::kDecoder, layer, name, t);
    }
    return add_final_norm_tap(model_, Stack::kDecoder, norm("decoder.final_layer_norm", x));
  }

  // Block 0 holds the bias of every layer, by bucket. This spreads it out by distance.
  VectorId position_bias(const std::string& stack, bool bidirectional) {
    const int buckets = config_["relative_attention_num_buckets"].integer_or(32, 4, kT5Context);
    const int reach = config_["relative_attention_max_distance"].integer_or(128, buckets / 2 + 1, kT5Context);
    if (reach <= buckets / 2) config_["relative_attention_num_buckets"].reject("is too large for the longest distance");
    require_modest_table(config_["relative_attention_max_distance"], d_.heads, 2 * reach + 1);
    const std::vector<float> by_bucket =
        weights_.floats(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", {buckets, d_.heads});
    std::vector<float> table;
    for (int head = 0; head < d_.heads; ++head) {
      for (int offset = -reach; offset <= reach; ++offset) {
        const int bucket = bidirectional
                               ? distance_bucket(std::abs(offset), buckets / 2, reach) + (offset > 0 ? buckets / 2 : 0)
                               : distance_bucket(std::max(-offset, 0), buckets, reach);
        table.push_back(by_bucket[static_cast<std::size_t>(bucket) * d_.heads + head]);
      }
    }
    return b_.vector(std::move(table));
  }

  ValueId norm(const std::string& name, ValueId x) {
    return b_.norm(name, x,
                   {false, epsilon(config_["layer_norm_epsilon"], 1e-6), weights_.vector(name + ".weight", d_.width)});
  }

  ValueId linear(const std::string& name, ValueId x, TensorClass kind, int columns) {
    return b_.linear(name, x, weights_.linear(name, kind, columns, b_.width(x), false));
  }

  ValueId heads(const std::string& name, ValueId x) {
    return linear(name, x, TensorClass::kAttention, d_.heads * d_.head_size);
  }

  void self_attention(const std::string& layer, CacheId cache, VectorId bias, BlockTaps& t) {
    const std::string name = layer + ".SelfAttention";
    const ValueId x = t.ln1 = norm(layer + ".layer_norm", t.resid_pre);
    t.q = heads(name + ".q", x);
    t.k = heads(name + ".k", x);
    t.v = heads(name + ".v", x);
    b_.write_cache(cache, t.k, t.v);
    t.z = b_.attend(name, t.q, cache, 1, kAbsent, bias);
    t.attn_out = linear(name + ".o", t.z, TensorClass::kAttention, d_.width);
    t.resid_mid = b_.add(layer, t.attn_out, t.resid_pre);
  }

  void cross_attention(const std::string& layer, ValueId memory, BlockTaps& t) {
    const std::string name = layer + ".EncDecAttention";
    const CacheId id = cache(CacheKind::kMemory);
    const ValueId keys = heads(name + ".k", memory);
    b_.write_cache(id, keys, heads(name + ".v", memory));
    t.ln2 = norm(layer + ".layer_norm", t.resid_mid);
    t.cross_q = heads(name + ".q", t.ln2);
    t.cross_z = b_.attend(name, t.cross_q, id, 1);
    t.cross_attn_out = linear(name + ".o", t.cross_z, TensorClass::kAttention, d_.width);
    t.resid_mid_cross = b_.add(layer, t.cross_attn_out, t.resid_mid);
  }

  ValueId feed_forward(const std::string& layer, ValueId input, BlockTaps& t) {
    const std::string name = layer + ".DenseReluDense";
    const ValueId x = norm(layer + ".layer_norm", input);
    (t.cross_z == kAbsent ? t.ln2 : t.ln3) = x;
    t.mlp_pre = linear(name + (gated_ ? ".wi_0" : ".wi"), x, TensorClass::kMlp, d_.mlp_width);
    if (gated_) t.mlp_pre_linear = linear(name + ".wi_1", x, TensorClass::kMlp, d_.mlp_width);
    t.mlp_post = b_.activate(name + ".act", t.mlp_pre, activation_);
    if (gated_) t.mlp_post = b_.multiply(name + ".gated", t.mlp_post, t.mlp_pre_linear);
    t.mlp_out = linear(name + ".wo", t.mlp_post, TensorClass::kMlp, d_.width);
    return t.resid_post = b_.add(layer, t.mlp_out, input);
  }

  const Json& config_;
  ModelGraph& model_;
  const Dimensions& d_;
  const Policy& policy_;
  WeightReader weights_;
  Builder b_;
  bool gated_ = false;
  Activation activation_ = Activation::kRelu;
};

}  // namespace

void describe_t5(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  const Dimensions encoder = t5_dimensions(checkpoint.config(), model.architecture == "mt5");
  model.encoder = {.dimensions = encoder};
  model.dimensions = encoder;
  model.dimensions.layers = dimension(checkpoint.config()["num_decoder_layers"], encoder.layers);
  model.search = {.start = 0, .stops = {1}};
  model.logits = T5(checkpoint, policy, model).logits(encoder.layers);
}

}  // namespace strop

#include "models/architectures/modernbert.h"

#include "base/error.h"
#include "models/architectures.h"
#include "models/blocks.h"
#include "models/config.h"
#include "models/rope.h"
#include "models/sentence_modules.h"

namespace strop {
namespace {

Dimensions modernbert_dimensions(const Json& config) {
  if (config["model_type"].string_or("modernbert") != "modernbert") {
    config["model_type"].reject("must be modernbert: this is the encoder's config");
  }
  Dimensions d{.vocab_size = dimension(config["vocab_size"], 50368),
               .context_length = dimension(config["max_position_embeddings"], 8192),
               .layers = dimension(config["num_hidden_layers"], 22),
               .width = dimension(config["hidden_size"], 768),
               .mlp_width = dimension(config["intermediate_size"], 1152),
               .heads = dimension(config["num_attention_heads"], 12)};
  if (d.width % (2 * d.heads) != 0) {
    config["num_attention_heads"].reject(
        fmt::format("is {}, which does not divide hidden_size, {}, into heads of even size", d.heads, d.width));
  }
  d.kv_heads = d.heads;
  d.head_size = d.width / d.heads;
  if (const Json types = config["layer_types"]; !types.is_null() && std::ssize(types.elements()) != d.layers) {
    types.reject(fmt::format("must have an entry for each of the {} layers", d.layers));
  }
  return d;
}

}  // namespace

ModernBert::ModernBert(Json config, const Policy& policy, WeightReader& weights, ModelGraph& model, Stack stack)
    : config_(std::move(config)),
      stack_(stack),
      prefix_(stack == Stack::kEncoder ? "encoder." : ""),
      d_(modernbert_dimensions(config_)),
      weights_(weights),
      model_(model),
      b_(model.graph),
      cache_(add_cache(b_, policy, d_, CacheKind::kBidirectional, d_.head_size / 2)) {
  weights_.require_no_more_layers(prefix_ + "layers", d_.layers);
}

ValueId ModernBert::encode(const std::function<void(int layer, ValueId input)>& visit) {
  const std::string tokens = prefix_ + "embeddings.tok_embeddings";
  const MatrixId table = weights_.matrix(tokens + ".weight", TensorClass::kEmbedding, d_.vocab_size, d_.width);
  ValueId x = b_.embed_tokens(tokens, table);
  add_embedding_taps(model_, stack_, x);
  x = norm(prefix_ + "embeddings.norm", x);
  global_angles_ = angles(false);
  sliding_angles_ = angles(true);
  for (int layer = 0; layer < d_.layers; ++layer) {
    const Builder::Layer in_layer(b_, layer);
    if (visit) visit(layer, x);
    const std::string name = fmt::format("{}layers.{}", prefix_, layer);
    const bool sliding = is_sliding(layer);
    BlockTaps t{.resid_pre = x};
    if (layer != 0) t.ln1 = norm(name + ".attn_norm", x);
    t.attn_out = attention(name + ".attn", layer == 0 ? x : t.ln1, sliding, t);
    t.resid_mid = b_.add(name + ".residual", t.attn_out, x);
    t.ln2 = norm(name + ".mlp_norm", t.resid_mid);
    t.mlp_out = mlp(name + ".mlp", t.ln2, sliding, t);
    x = t.resid_post = b_.add(name, t.mlp_out, t.resid_mid);
    t.modules = {{"attn", t.attn_out}, {"mlp", t.mlp_out}};
    add_block_taps(model_, stack_, layer, name, t);
  }
  return add_final_norm_tap(model_, stack_, norm(prefix_ + "final_norm", x));
}

void ModernBert::add_classifier() {
  const Json pooling = config_["classifier_pooling"];
  const std::string mode = pooling.string_or("cls");
  if (mode != "cls" && mode != "mean") pooling.reject(fmt::format("must be cls or mean, found {}", pooling.dump()));
  Embedder& embedder = model_.embedder;
  embedder.poolings = {mode == "cls" ? Pooling::kFirst : Pooling::kMean};
  DenseLayer hidden = weights_.dense("head.dense", d_.width, d_.width, config_["classifier_bias"].boolean_or(false));
  hidden.activation = activation(config_["classifier_activation"], "gelu");
  embedder.head = {hidden, norm_parameters("head.norm"),
                   weights_.dense("classifier", count_labels(config_), d_.width, true)};
}

bool ModernBert::is_sliding(int layer) const {
  if (config_["layer_types"].is_null()) return layer % dimension(config_["global_attn_every_n_layers"], 3) != 0;
  const Json type = config_["layer_types"].at(layer);
  if (type.string() != "sliding_attention" && type.string() != "full_attention") {
    type.reject("must be sliding_attention or full_attention");
  }
  return type.string() == "sliding_attention";
}

ValueId ModernBert::angles(bool sliding) {
  const char* type = sliding ? "sliding_attention" : "full_attention";
  const Json own = config_["rope_parameters"][type];
  const Json settings = own.is_null() ? config_["rope_scaling"] : own;
  // transformers 4 has the two thetas at the top.
  const double older = sliding ? positive_number(config_["local_rope_theta"], 10000)
                               : positive_number(config_["global_rope_theta"], 160000);
  Rope rope =
      read_layer_rope(settings, positive_number(settings["rope_theta"], older), d_.head_size, d_.context_length);
  return b_.rotary_angles(fmt::format("{}rotary_emb.{}", prefix_, type), std::move(rope.frequencies), rope.scale);
}

NormParameters ModernBert::norm_parameters(const std::string& name) {
  const VectorId gain = weights_.vector(name + ".weight", d_.width);
  const VectorId bias = config_["norm_bias"].boolean_or(false) ? weights_.vector(name + ".bias", d_.width) : kAbsent;
  return {true, epsilon(config_["norm_eps"], 1e-5), gain, bias};
}

ValueId ModernBert::norm(const std::string& name, ValueId x) { return b_.norm(name, x, norm_parameters(name)); }

ValueId ModernBert::attention(const std::string& name, ValueId x, bool sliding, BlockTaps& t) {
  const TensorClass kind = attention_class(sliding);
  const bool has_bias = config_["attention_bias"].boolean_or(false);
  const std::vector<ValueId> qkv =
      stacked_linear(b_, weights_, name + ".Wqkv", {"q", "k", "v"}, x, kind, d_.width, has_bias);
  t.q = qkv[0];
  t.k = qkv[1];
  t.v = qkv[2];
  const ValueId turn = sliding ? sliding_angles_ : global_angles_;
  t.rot_q = b_.rotate(name + ".rotated_queries", t.q, turn);
  t.rot_k = b_.rotate(name + ".rotated_keys", t.k, turn);
  b_.write_cache(cache_, t.rot_k, t.v);
  const int reach = sliding ? dimension(config_["local_attention"], 128) / 2 : kAbsent;
  t.z = b_.attend(name, t.rot_q, cache_, attention_scale(d_.head_size), reach);
  return b_.linear(name + ".Wo", t.z, weights_.linear(name + ".Wo", kind, d_.width, d_.width, has_bias));
}

ValueId ModernBert::mlp(const std::string& name, ValueId x, bool sliding, BlockTaps& t) {
  const TensorClass kind = mlp_class(sliding);
  const bool has_bias = config_["mlp_bias"].boolean_or(false);
  const std::vector<ValueId> halves =
      stacked_linear(b_, weights_, name + ".Wi", {"gate", "up"}, x, kind, d_.mlp_width, has_bias);
  t.mlp_pre = halves[0];
  t.mlp_pre_linear = halves[1];
  const ValueId gate = b_.activate(name + ".act", t.mlp_pre, activation(config_["hidden_activation"], "gelu"));
  t.mlp_post = b_.multiply(name + ".gated", gate, t.mlp_pre_linear);
  return b_.linear(name + ".Wo", t.mlp_post, weights_.linear(name + ".Wo", kind, d_.width, d_.mlp_width, has_bias));
}

void describe_modernbert(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  WeightReader weights(checkpoint, policy, model, "model.");
  ModernBert bert(checkpoint.config(), policy, weights, model, Stack::kOnly);
  model.dimensions = bert.dimensions();
  model.encoder_only.emplace();
  model.embedder.states = bert.encode();
  if (is_sequence_classifier(checkpoint)) bert.add_classifier();
}

}  // namespace strop

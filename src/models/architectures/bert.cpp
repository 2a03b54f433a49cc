// BERT, and RoBERTa and XLM-RoBERTa, which number their positions and name their classifier otherwise.
#include "base/error.h"
#include "models/architectures.h"
#include "models/blocks.h"
#include "models/config.h"
#include "models/sentence_modules.h"

namespace strop {
namespace {

class Bert {
 public:
  Bert(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model)
      : config_(checkpoint.config()),
        is_roberta_(model.architecture != "bert"),
        model_(model),
        d_(model.dimensions),
        weights_(checkpoint, policy, model, is_roberta_ ? "roberta." : "bert."),
        b_(model.graph) {
    refuse_other_attention();
    read_sizes();
    cache_ = add_cache(b_, policy, d_, CacheKind::kBidirectional);
  }

  ValueId encode() {
    weights_.require_no_more_layers("encoder.layer");
    ValueId x = embeddings();
    for (int layer = 0; layer < d_.layers; ++layer) x = block(layer, x);
    return x;
  }

  void add_classifier() {
    Embedder& embedder = model_.embedder;
    embedder.poolings = {Pooling::kFirst};
    DenseLayer hidden = weights_.dense(is_roberta_ ? "classifier.dense" : "pooler.dense", d_.width, d_.width, true);
    hidden.activation = Activation::kTanh;
    embedder.head = {hidden, weights_.dense(is_roberta_ ? "classifier.out_proj" : "classifier", count_labels(config_),
                                            d_.width, true)};
  }

 private:
  void refuse_other_attention() const {
    for (const char* key : {"is_decoder", "add_cross_attention"}) {
      if (config_[key].boolean_or(false)) config_[key].reject("is true, but Strop runs this model only as an encoder");
    }
    if (const Json type = config_["position_embedding_type"]; type.string_or("absolute") != "absolute")
      type.reject(fmt::format("is {}; Strop runs only absolute", type.dump()));
  }

  void read_sizes() {
    const int positions = dimension(config_["max_position_embeddings"], 512);
    EncoderOnly& encoder = model_.encoder_only.emplace();
    if (is_roberta_) {
      encoder.padding = config_["pad_token_id"].integer_or(1, 0, kMaxDimension);
      first_position_ = *encoder.padding + 1;
      if (first_position_ >= positions) config_["pad_token_id"].reject("leaves none of max_position_embeddings free");
    }
    d_ = {.vocab_size = dimension(config_["vocab_size"], model_.architecture == "roberta" ? 50265 : 30522),
          .context_length = positions - first_position_,
          .layers = dimension(config_["num_hidden_layers"], 12),
          .width = dimension(config_["hidden_size"], 768),
          .mlp_width = dimension(config_["intermediate_size"], 3072),
          .heads = dimension(config_["num_attention_heads"], 12)};
    if (d_.width % d_.heads != 0) {
      config_["num_attention_heads"].reject(
          fmt::format("is {}, which does not divide hidden_size, {}", d_.heads, d_.width));
    }
    d_.kv_heads = d_.heads;
    d_.head_size = d_.width / d_.heads;
  }

  ValueId embeddings() {
    const std::string words = "embeddings.word_embeddings";
    const std::string types = "embeddings.token_type_embeddings";
    const std::string positions = "embeddings.position_embeddings";
    const MatrixId word_table = weights_.matrix(words + ".weight", TensorClass::kEmbedding, d_.vocab_size, d_.width);
    const MatrixId position_table =
        weights_.matrix(positions + ".weight", TensorClass::kPositions, first_position_ + d_.context_length, d_.width);
    EncoderOnly& encoder = *model_.encoder_only;
    encoder.type_table =
        b_.vector(weights_.floats(types + ".weight", {dimension(config_["type_vocab_size"], 2), d_.width}));
    encoder.type_rows = b_.input(types, d_.width);
    const ValueId tokens = b_.embed_tokens(words, word_table);
    const ValueId typed = b_.add("embeddings.typed", tokens, encoder.type_rows);
    const ValueId places = b_.embed_positions(positions, position_table, first_position_);
    add_embedding_taps(model_, Stack::kOnly, tokens, places);
    return norm("embeddings.LayerNorm", b_.add("embeddings", typed, places));
  }

  ValueId block(int layer, ValueId x) {
    const Builder::Layer in_layer(b_, layer);
    const std::string name = fmt::format("encoder.layer.{}", layer);
    BlockTaps t{.resid_pre = x};
    t.q = linear(name + ".attention.self.query", x, TensorClass::kAttention, d_.width);
    t.k = linear(name + ".attention.self.key", x, TensorClass::kAttention, d_.width);
    t.v = linear(name + ".attention.self.value", x, TensorClass::kAttention, d_.width);
    b_.write_cache(cache_, t.k, t.v);
    t.z = b_.attend(name + ".attention.self", t.q, cache_, attention_scale(d_.head_size));
    t.attn_out = linear(name + ".attention.output.dense", t.z, TensorClass::kAttention, d_.width);
    t.resid_mid = b_.add(name + ".attention.residual", t.attn_out, x);
    const ValueId attended = t.ln1 = norm(name + ".attention.output.LayerNorm", t.resid_mid);

    t.mlp_pre = linear(name + ".intermediate.dense", attended, TensorClass::kMlp, d_.mlp_width);
    t.mlp_post = b_.activate(name + ".intermediate", t.mlp_pre, activation(config_["hidden_act"], "gelu"));
    t.mlp_out = linear(name + ".output.dense", t.mlp_post, TensorClass::kMlp, d_.width);
    t.resid_post = t.ln2 = norm(name + ".output.LayerNorm", b_.add(name + ".output.residual", t.mlp_out, attended));
    t.modules = {{"attention.self.query", t.q},
                 {"attention.self.key", t.k},
                 {"attention.self.value", t.v},
                 {"attention.self", t.z},
                 {"attention.output.dense", t.attn_out},
                 {"attention", attended},
                 {"intermediate.dense", t.mlp_pre},
                 {"intermediate", t.mlp_post},
                 {"output.dense", t.mlp_out}};
    add_block_taps(model_, Stack::kOnly, layer, name, t);
    return t.resid_post;
  }

  ValueId linear(const std::string& name, ValueId x, TensorClass kind, int columns) {
    return b_.linear(name, x, weights_.linear(name, kind, columns, b_.width(x), true));
  }

  // Google's own checkpoints keep TensorFlow's names.
  ValueId norm(const std::string& name, ValueId x) {
    const bool is_older = weights_.has(name + ".gamma");
    return b_.norm(name, x,
                   {.centered = true,
                    .epsilon = epsilon(config_["layer_norm_eps"], 1e-12),
                    .gain = weights_.vector(name + (is_older ? ".gamma" : ".weight"), d_.width),
                    .bias = weights_.vector(name + (is_older ? ".beta" : ".bias"), d_.width)});
  }

  const Json& config_;
  bool is_roberta_;
  ModelGraph& model_;
  Dimensions& d_;
  WeightReader weights_;
  Builder b_;
  CacheId cache_ = kAbsent;
  int first_position_ = 0;
};

}  // namespace

void describe_bert(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  Bert bert(checkpoint, policy, model);
  model.embedder.states = bert.encode();
  if (is_sequence_classifier(checkpoint)) bert.add_classifier();
}

}  // namespace strop

#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/blocks.h"
#include "models/cache_layout.h"
#include "models/decoder_config.h"
#include "models/weight_reader.h"

namespace strop {
namespace {

Dimensions read_dimensions(const Json& config) {
  require_uniform_causal(config);
  // transformers lets the common names stand for GPT-2's own.
  const auto either = [&](const char* own, const char* common, int fallback) {
    return dimension(config[common], dimension(config[own], fallback));
  };
  Dimensions d{.vocab_size = dimension(config["vocab_size"], 50257),
               .context_length = either("n_positions", "max_position_embeddings", 1024),
               .layers = either("n_layer", "num_hidden_layers", 12),
               .width = either("n_embd", "hidden_size", 768),
               .heads = either("n_head", "num_attention_heads", 12)};
  if (d.width % d.heads != 0)
    config["n_head"].reject(fmt::format("is {}, which does not divide n_embd, {}", d.heads, d.width));
  d.mlp_width = dimension(config["n_inner"], 4 * d.width);
  d.kv_heads = d.heads;
  d.head_size = d.width / d.heads;
  return d;
}

class Gpt2 {
 public:
  Gpt2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model)
      : config_(checkpoint.config()),
        d_(model.dimensions),
        kv_(policy.kv()),
        weights_(checkpoint, policy, model, "transformer."),
        b_(model.graph),
        model_(model) {}

  ValueId logits() {
    weights_.require_no_more_layers("h");
    const auto vocabulary = weights_.vocabulary("wte.weight", config_["tie_word_embeddings"].boolean_or(true));
    const ValueId tokens = b_.embed_tokens("wte", vocabulary.embedding);
    const MatrixId positions = weights_.matrix("wpe.weight", TensorClass::kPositions, d_.context_length, d_.width);
    const ValueId places = b_.embed_positions("wpe", positions);
    add_embedding_taps(model_, Stack::kOnly, tokens, places);
    ValueId x = b_.add("embeddings", tokens, places);
    for (int layer = 0; layer < d_.layers; ++layer) x = block(layer, x);
    return b_.linear("lm_head", add_final_norm_tap(model_, Stack::kOnly, norm("ln_f", x)), {vocabulary.head});
  }

 private:
  ValueId block(int layer, ValueId x) {
    const Builder::Layer in_layer(b_, layer);
    const std::string name = fmt::format("h.{}", layer);
    BlockTaps t{.resid_pre = x};
    t.ln1 = norm(name + ".ln_1", x);
    t.attn_out = attention(name + ".attn", t.ln1, layer, t);
    t.resid_mid = b_.add(name + ".residual", t.attn_out, x);
    t.ln2 = norm(name + ".ln_2", t.resid_mid);
    t.mlp_out = mlp(name + ".mlp", t.ln2, t);
    t.resid_post = b_.add(name, t.mlp_out, t.resid_mid);
    t.modules = {{"ln_1", t.ln1},         {"attn", t.attn_out},    {"attn.c_proj", t.attn_out}, {"ln_2", t.ln2},
                 {"mlp.c_fc", t.mlp_pre}, {"mlp.act", t.mlp_post}, {"mlp.c_proj", t.mlp_out},   {"mlp", t.mlp_out}};
    add_block_taps(model_, Stack::kOnly, layer, name, t);
    return t.resid_post;
  }

  ValueId norm(const std::string& name, ValueId x) {
    return b_.norm(name, x,
                   {true, epsilon(config_["layer_norm_epsilon"], 1e-5), weights_.vector(name + ".weight", d_.width),
                    weights_.vector(name + ".bias", d_.width)});
  }

  ValueId conv1d(const std::string& name, ValueId x, TensorClass kind, int columns) {
    return b_.linear(name, x, weights_.transposed_linear(name, kind, columns, b_.width(x), 1)[0]);
  }

  ValueId attention(const std::string& name, ValueId x, int layer, BlockTaps& t) {
    const auto qkv = weights_.transposed_linear(name + ".c_attn", TensorClass::kAttention, d_.width, d_.width, 3);
    t.q = b_.linear(name + ".c_attn.q", x, qkv[0]);
    t.k = b_.linear(name + ".c_attn.k", x, qkv[1]);
    t.v = b_.linear(name + ".c_attn.v", x, qkv[2]);
    double scale = config_["scale_attn_weights"].boolean_or(true) ? 1 / std::sqrt(d_.head_size) : 1;
    if (config_["scale_attn_by_inverse_layer_idx"].boolean_or(false)) scale /= layer + 1;
    t.z = cached_attention(b_, name, {t.q, t.k, t.v}, cache_layout(kv_, {d_.heads, d_.head_size}),
                           static_cast<float>(scale));
    return conv1d(name + ".c_proj", t.z, TensorClass::kAttention, d_.width);
  }

  ValueId mlp(const std::string& name, ValueId x, BlockTaps& t) {
    t.mlp_pre = conv1d(name + ".c_fc", x, TensorClass::kMlp, d_.mlp_width);
    t.mlp_post = b_.activate(name + ".act", t.mlp_pre, activation(config_["activation_function"], "gelu_new"));
    return conv1d(name + ".c_proj", t.mlp_post, TensorClass::kMlp, d_.width);
  }

  const Json& config_;
  const Dimensions& d_;
  KvPolicy kv_;
  WeightReader weights_;
  Builder b_;
  ModelGraph& model_;
};

}  // namespace

void describe_gpt2(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  model.dimensions = read_dimensions(checkpoint.config());
  model.logits = Gpt2(checkpoint, policy, model).logits();
}

}  // namespace strop

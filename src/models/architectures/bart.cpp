// BART, Marian and M2M100 (which NLLB is too). They differ in where the norms stand and in their positions.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/blocks.h"
#include "models/config.h"
#include "models/weight_reader.h"

namespace strop {
namespace {

enum class BartFamily { kBart, kMarian, kM2m100 };

// Sinusoids are computed, so no tensor's shape bounds what a config may ask for.
constexpr int kMostSinusoids = 16384;

Dimensions bart_dimensions(const Json& config, const std::string& stack, int vocab_size, BartFamily family) {
  const Json heads = config[stack + "_attention_heads"];
  const int most_positions = family == BartFamily::kBart ? kMaxDimension : kMostSinusoids;
  Dimensions d{.vocab_size = vocab_size,
               .context_length = config["max_position_embeddings"].integer_or(1024, 1, most_positions),
               .layers = dimension(config[stack + "_layers"], 12),
               .width = config["d_model"].integer_or(1024, 4, kMaxDimension),
               .mlp_width = dimension(config[stack + "_ffn_dim"], 4096),
               .heads = dimension(heads, 16)};
  if (d.width % d.heads != 0) heads.reject(fmt::format("is {}, which does not divide d_model, {}", d.heads, d.width));
  d.kv_heads = d.heads;
  d.head_size = d.width / d.heads;
  return d;
}

// Sines fill the first half of a row and cosines the second.
std::vector<float> marian_sinusoids(int positions, int width) {
  std::vector<float> table(static_cast<std::size_t>(positions) * width);
  const int sines = (width + 1) / 2;
  for (int i = 0; i < width; ++i) {
    const double wavelength = std::pow(10000.0, 2.0 * (i % sines) / width);
    for (int position = 0; position < positions; ++position) {
      const double angle = position / wavelength;
      table[static_cast<std::size_t>(position) * width + i] =
          static_cast<float>(i < sines ? std::sin(angle) : std::cos(angle));
    }
  }
  return table;
}

// Likewise, but with other frequencies, from position `first` on, and in fp32 as it was trained.
std::vector<float> m2m100_sinusoids(int first, int positions, int width) {
  std::vector<float> table(static_cast<std::size_t>(positions) * width);
  const int half = width / 2;
  const auto step = static_cast<float>(-std::log(10000.0) / (half - 1));
  for (int i = 0; i < half; ++i) {
    const float frequency = std::exp(static_cast<float>(i) * step);
    for (int position = 0; position < positions; ++position) {
      const float angle = static_cast<float>(first + position) * frequency;
      float* row = &table[static_cast<std::size_t>(position) * width];
      row[i] = std::sin(angle);
      row[half + i] = std::cos(angle);
    }
  }
  return table;
}

class Bart {
 public:
  Bart(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, BartFamily family)
      : config_(checkpoint.config()),
        model_(model),
        policy_(policy),
        family_(family),
        pre_norm_(family == BartFamily::kM2m100),
        weights_(checkpoint, policy, model, "model."),
        b_(model.graph) {}

  ValueId logits(const Dimensions& encoder, bool one_vocabulary) {
    const Dimensions& decoder = model_.dimensions;
    weights_.require_no_more_layers("encoder.layers", encoder.layers);
    weights_.require_no_more_layers("decoder.layers", decoder.layers);
    const std::string source_name = embedding_name("encoder", "decoder", one_vocabulary);
    const std::string target_name = embedding_name("decoder", "encoder", one_vocabulary);
    const auto target = weights_.vocabulary(target_name, config_["tie_word_embeddings"].boolean_or(true));
    const MatrixId source =
        one_vocabulary && weights_.are_equal(source_name, target_name)
            ? target.embedding
            : weights_.matrix(source_name, TensorClass::kEmbedding, encoder.vocab_size, encoder.width);

    const ValueId memory = stack("encoder", encoder, source, kAbsent);
    const ValueId x = stack("decoder", decoder, target.embedding, memory);
    Affine head{target.head};
    if (family_ != BartFamily::kM2m100 && weights_.has("final_logits_bias")) {
      head.bias = b_.vector(weights_.floats("final_logits_bias", {1, decoder.vocab_size}));
    }
    return b_.linear("lm_head", x, head);
  }

 private:
  // Of the names of one tied tensor, a file may keep any.
  std::string embedding_name(const std::string& own, const std::string& other, bool one_vocabulary) const {
    constexpr const char* kEnding = ".embed_tokens.weight";
    if (!one_vocabulary || weights_.has(own + kEnding)) return own + kEnding;
    return !weights_.has("shared.weight") && weights_.has(other + kEnding) ? other + kEnding : "shared.weight";
  }

  ValueId positions(const std::string& stack, const Dimensions& d) {
    const std::string name = stack + ".embed_positions";
    const auto stored = [&](int offset) {
      const int rows = d.context_length + offset;
      return b_.embed_positions(name, weights_.matrix(name + ".weight", TensorClass::kPositions, rows, d.width),
                                offset);
    };
    if (family_ == BartFamily::kBart) return stored(2);
    if (family_ == BartFamily::kMarian && weights_.has(name + ".weight")) return stored(0);
    if (sinusoids_ == kAbsent) {
      require_modest_table(config_["max_position_embeddings"], d.context_length, d.width);
      const auto first = [&] { return config_["pad_token_id"].integer_or(1, 0, kMaxDimension) + 1; };
      sinusoids_ = weights_.computed_positions("sinusoids",
                                               family_ == BartFamily::kMarian
                                                   ? marian_sinusoids(d.context_length, d.width)
                                                   : m2m100_sinusoids(first(), d.context_length, d.width),
                                               d.width);
    }
    return b_.embed_positions(name, sinusoids_);
  }

  // The encoder, or with a `memory` the decoder.
  ValueId stack(const std::string& name, const Dimensions& d, MatrixId embedding, ValueId memory) {
    ValueId x = b_.embed_tokens(name + ".embed_tokens", embedding);
    if (config_["scale_embedding"].boolean_or(family_ == BartFamily::kM2m100)) {
      x = b_.scale(name + ".scaled_tokens", x, static_cast<float>(std::sqrt(d.width)));
    }
    const Stack side = memory == kAbsent ? Stack::kEncoder : Stack::kDecoder;
    const ValueId places = positions(name, d);
    add_embedding_taps(model_, side, x, places);
    x = b_.add(name + ".embeddings", x, places);
    if (family_ == BartFamily::kBart) x = norm(name + ".layernorm_embedding", x);
    const CacheId shared = memory == kAbsent ? cache(d, CacheKind::kBidirectional) : kAbsent;
    for (int layer = 0; layer < d.layers; ++layer) {
      const Builder::Layer in_layer(b_, layer);
      const std::string path = fmt::format("{}.layers.{}", name, layer);
      BlockTaps t{.resid_pre = x};
      x = self_attention(path, d, memory == kAbsent ? shared : cache(d, CacheKind::kCausal), t);
      if (memory != kAbsent) x = cross_attention(path, d, x, memory, t);
      x = t.resid_post = feed_forward(path, d, x, t);
      add_block_taps(model_, side, layer, path, t);
    }
    return pre_norm_ ? add_final_norm_tap(model_, side, norm(name + ".layer_norm", x)) : x;
  }

  ValueId self_attention(const std::string& layer, const Dimensions& d, CacheId id, BlockTaps& t) {
    const std::string name = layer + ".self_attn";
    const ValueId x = before(name + "_layer_norm", t.resid_pre, t.ln1);
    t.q = projection(name + ".q_proj", x);
    t.k = projection(name + ".k_proj", x);
    t.v = projection(name + ".v_proj", x);
    b_.write_cache(id, t.k, t.v);
    t.z = b_.attend(name, t.q, id, attention_scale(d.head_size));
    t.attn_out = projection(name + ".out_proj", t.z);
    t.resid_mid = b_.add(name + ".residual", t.attn_out, t.resid_pre);
    t.modules = {{"self_attn.q_proj", t.q},
                 {"self_attn.k_proj", t.k},
                 {"self_attn.v_proj", t.v},
                 {"self_attn.out_proj", t.attn_out},
                 {"self_attn", t.attn_out}};
    return after(name + "_layer_norm", t.resid_mid, t.ln1);
  }

  ValueId cross_attention(const std::string& layer, const Dimensions& d, ValueId x, ValueId memory, BlockTaps& t) {
    const std::string name = layer + ".encoder_attn";
    const CacheId id = cache(d, CacheKind::kMemory);
    const ValueId keys = projection(name + ".k_proj", memory);
    b_.write_cache(id, keys, projection(name + ".v_proj", memory));
    t.cross_q = projection(name + ".q_proj", before(name + "_layer_norm", x, t.ln2));
    t.cross_z = b_.attend(name, t.cross_q, id, attention_scale(d.head_size));
    t.cross_attn_out = projection(name + ".out_proj", t.cross_z);
    t.resid_mid_cross = b_.add(name + ".residual", t.cross_attn_out, x);
    t.modules.push_back({"encoder_attn", t.cross_attn_out});
    return after(name + "_layer_norm", t.resid_mid_cross, t.ln2);
  }

  ValueId feed_forward(const std::string& layer, const Dimensions& d, ValueId x, BlockTaps& t) {
    const std::string norm_name = layer + ".final_layer_norm";
    const Activation function = activation(config_["activation_function"], pre_norm_ ? "relu" : "gelu");
    ValueId& normed = t.cross_z == kAbsent ? t.ln2 : t.ln3;
    t.mlp_pre = linear(layer + ".fc1", before(norm_name, x, normed), TensorClass::kMlp, d.mlp_width);
    t.mlp_post = b_.activate(layer + ".activation_fn", t.mlp_pre, function);
    t.mlp_out = linear(layer + ".fc2", t.mlp_post, TensorClass::kMlp, d.width);
    t.modules.insert(t.modules.end(), {{"fc1", t.mlp_pre}, {"fc2", t.mlp_out}});
    return after(norm_name, b_.add(layer + ".residual", t.mlp_out, x), normed);
  }

  // A sublayer has one norm, either before it or after its sum.
  ValueId before(const std::string& name, ValueId x, ValueId& tap) { return pre_norm_ ? (tap = norm(name, x)) : x; }
  ValueId after(const std::string& name, ValueId x, ValueId& tap) { return pre_norm_ ? x : (tap = norm(name, x)); }

  ValueId norm(const std::string& name, ValueId x) {
    const int width = b_.width(x);
    return b_.norm(name, x,
                   {true, 1e-5F, weights_.vector(name + ".weight", width), weights_.vector(name + ".bias", width)});
  }

  ValueId linear(const std::string& name, ValueId x, TensorClass kind, int columns) {
    return b_.linear(name, x, weights_.linear(name, kind, columns, b_.width(x), true));
  }
  ValueId projection(const std::string& name, ValueId x) {
    return linear(name, x, TensorClass::kAttention, b_.width(x));
  }
  CacheId cache(const Dimensions& d, CacheKind kind) { return add_cache(b_, policy_, d, kind); }

  const Json& config_;
  ModelGraph& model_;
  const Policy& policy_;
  BartFamily family_;
  bool pre_norm_;
  WeightReader weights_;
  Builder b_;
  MatrixId sinusoids_ = kAbsent;
};

void describe_bart_family(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, BartFamily family,
                          int default_vocab_size) {
  const Json& config = checkpoint.config();
  const bool one_vocabulary =
      family != BartFamily::kMarian || config["share_encoder_decoder_embeddings"].boolean_or(true);
  const int source_size = dimension(config["vocab_size"], default_vocab_size);
  const int target_size = one_vocabulary ? source_size : dimension(config["decoder_vocab_size"], source_size);
  const Dimensions encoder = bart_dimensions(config, "encoder", source_size, family);
  model.encoder = {.dimensions = encoder};
  model.dimensions = bart_dimensions(config, "decoder", target_size, family);
  model.logits = Bart(checkpoint, policy, model, family).logits(encoder, one_vocabulary);
}

}  // namespace

void describe_bart(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  model.search = {.start = 2, .stops = {2}};
  describe_bart_family(checkpoint, policy, model, BartFamily::kBart, 50265);
}

void describe_marian(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  model.search = {.start = 58100, .stops = {0}};
  describe_bart_family(checkpoint, policy, model, BartFamily::kMarian, 58101);
}

void describe_m2m100(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  model.search = {.start = 2, .stops = {2}};
  describe_bart_family(checkpoint, policy, model, BartFamily::kM2m100, 128112);
}

}  // namespace strop

// JMangaTranslator-Fast: a deep ModernBERT encoder and a shallow decoder. Each decoder layer has its own memory, which
// mixes in the inputs of all the encoder's layers.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/weight_files.h"
#include "models/architectures.h"
#include "models/architectures/modernbert.h"
#include "models/blocks.h"
#include "models/config.h"
#include "tokenizer/compact_vocabulary.h"

namespace strop {
namespace {

int required_size(const Json& value) { return value.integer(1, kMaxDimension); }

void softmax_in_place(std::span<float> row) {
  const float largest = std::ranges::max(row);
  double sum = 0;
  for (float& value : row) sum += value = std::exp(value - largest);
  for (float& value : row) value = static_cast<float>(value / sum);
}

class ModernBertTranslator {
 public:
  ModernBertTranslator(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model)
      : config_(checkpoint.config()),
        model_(model),
        d_(model.dimensions),
        policy_(policy),
        weights_(checkpoint, policy, model, ""),
        b_(model.graph),
        encoder_(Json::read(checkpoint.folder() / "tokenizer" / "config.json"), policy, weights_, model,
                 Stack::kEncoder) {}

  ValueId logits() {
    read_sizes();
    const MatrixId vocabulary = weights_.vocabulary("emb.weight", true).head;
    EncoderGraph encoder{.dimensions = encoder_.dimensions(), .memory_values = memories()};
    encoder.dimensions.context_length = required_size(config_["max_src_tokens"]);
    if (const int rows = config_["null_tokens"].integer(0, 64); rows > 0) {
      encoder.learned_rows = b_.vector(weights_.floats("null", {rows, d_.width}));
    }
    const MatrixId positions = weights_.matrix("pos.weight", TensorClass::kPositions, d_.context_length, d_.width);
    ValueId x = b_.scale("scaled_emb", b_.embed_tokens("emb", vocabulary), static_cast<float>(std::sqrt(d_.width)));
    const ValueId places = b_.embed_positions("pos", positions);
    add_embedding_taps(model_, Stack::kDecoder, x, places);
    x = b_.add("embeddings", x, places);
    for (int layer = 0; layer < d_.layers; ++layer) x = block(layer, x, encoder.memory_values[layer]);
    model_.encoder = std::move(encoder);
    return b_.linear("lm_head", add_final_norm_tap(model_, Stack::kDecoder, norm("norm", x)), {vocabulary});
  }

 private:
  static constexpr float kEpsilon = 1e-6F;
  static constexpr int kHeadSize = 64;

  void read_sizes() {
    const int width = encoder_.dimensions().width;
    const int heads = std::max(width / kHeadSize, 1);
    if (width % heads != 0) config_.reject(fmt::format("has an encoder whose width, {}, fits no heads of 64", width));
    d_ = {.vocab_size = required_size(config_["vocab"]),
          .context_length = required_size(config_["max_tgt"]),
          .layers = required_size(config_["dec_layers"]),
          .width = width,
          .mlp_width = required_size(config_["ffn"]),
          .heads = heads,
          .kv_heads = heads,
          .head_size = width / heads};
    weights_.require_no_more_layers("layers");
  }

  // By decoder layer.
  std::vector<ValueId> memories() {
    const int depth = encoder_.dimensions().layers;
    require_modest_table(config_["dec_layers"], std::int64_t{d_.layers} * depth, d_.width);
    std::vector<float> shares = weights_.floats("fusion.logits", {d_.layers, depth});
    const auto shares_of = [&](std::size_t layer) { return std::span(shares).subspan(layer * depth, depth); };
    for (int layer = 0; layer < d_.layers; ++layer) softmax_in_place(shares_of(layer));

    // The sums grow as the encoder goes, so that no state has to be kept. A share is folded into its norm's gain.
    std::vector<ValueId> mixes(d_.layers, kAbsent);
    const ValueId last = encoder_.encode([&](int level, ValueId state) {
      const std::string name = fmt::format("fusion.norms.{}", level);
      const std::vector<float> gain = weights_.floats(name + ".weight", {d_.width});
      for (int layer = 0; layer < d_.layers; ++layer) {
        std::vector<float> weighted = gain;
        for (float& value : weighted) value *= shares_of(layer)[level];
        const ValueId term = b_.norm(name, state, {false, kEpsilon, b_.vector(std::move(weighted))});
        mixes[layer] = level == 0 ? term : b_.add("fusion.sum", term, mixes[layer]);
      }
    });

    BlockTaps unused;
    const ValueId base =
        norm("bridge.2", swiglu("bridge.1", norm("bridge.0", last), required_size(config_["bridge_hidden"]), unused));
    const Affine wo = weights_.linear("fusion.wo", TensorClass::kAttention, d_.width, d_.width, false);
    const std::vector<float> gamma = weights_.floats("fusion.gamma", {d_.layers, d_.width});
    auto row = gamma.begin();
    for (ValueId& mix : mixes) {
      const ValueId fused =
          b_.scale_columns("fusion", b_.linear("fusion.wo", mix, wo), b_.vector({row, row + d_.width}));
      mix = b_.add("memory", fused, base);
      row += d_.width;
    }
    return mixes;
  }

  ValueId block(int layer, ValueId x, ValueId memory) {
    const Builder::Layer in_layer(b_, layer);
    const std::string name = fmt::format("layers.{}", layer);
    const float scale = attention_scale(d_.head_size);
    BlockTaps t{.resid_pre = x};

    t.ln1 = norm(name + ".n1", x);
    const std::vector<ValueId> qkv = heads(name + ".qkv", {"q", "k", "v"}, t.ln1);
    t.q = qkv[0];
    t.k = qkv[1];
    t.v = qkv[2];
    const CacheId own = add_cache(b_, policy_, d_, CacheKind::kCausal);
    b_.write_cache(own, t.k, t.v);
    t.z = b_.attend(name + ".self_attention", t.q, own, scale);
    t.attn_out = linear(name + ".o1", t.z, TensorClass::kAttention);
    t.resid_mid = b_.add(name + ".residual", t.attn_out, x);

    const std::vector<ValueId> kv = heads(name + ".kv2", {"k", "v"}, memory);
    const CacheId remembered = add_cache(b_, policy_, d_, CacheKind::kMemory);
    b_.write_cache(remembered, kv[0], kv[1]);
    t.ln2 = norm(name + ".n2", t.resid_mid);
    t.cross_q = linear(name + ".q2", t.ln2, TensorClass::kAttention);
    t.cross_z = b_.attend(name + ".cross_attention", t.cross_q, remembered, scale);
    t.cross_attn_out = linear(name + ".o2", t.cross_z, TensorClass::kAttention);
    t.resid_mid_cross = b_.add(name + ".cross_residual", t.cross_attn_out, t.resid_mid);

    t.ln3 = norm(name + ".n3", t.resid_mid_cross);
    t.mlp_out = swiglu(name + ".ffn", t.ln3, d_.mlp_width, t);
    t.resid_post = b_.add(name, t.mlp_out, t.resid_mid_cross);
    add_block_taps(model_, Stack::kDecoder, layer, name, t);
    return t.resid_post;
  }

  ValueId swiglu(const std::string& name, ValueId x, int hidden, BlockTaps& t) {
    const std::vector<ValueId> halves =
        stacked_linear(b_, weights_, name + ".gate_up", {"gate", "up"}, x, TensorClass::kMlp, hidden, false);
    t.mlp_pre = halves[0];
    t.mlp_pre_linear = halves[1];
    t.mlp_post = b_.multiply(name + ".gated", b_.activate(name + ".act", halves[0], Activation::kSilu), halves[1]);
    return linear(name + ".down", t.mlp_post, TensorClass::kMlp);
  }

  std::vector<ValueId> heads(const std::string& name, std::initializer_list<const char*> parts, ValueId x) {
    return stacked_linear(b_, weights_, name, parts, x, TensorClass::kAttention, d_.width, false);
  }
  ValueId linear(const std::string& name, ValueId x, TensorClass kind) {
    return b_.linear(name, x, weights_.linear(name, kind, d_.width, b_.width(x), false));
  }
  ValueId norm(const std::string& name, ValueId x) {
    return b_.norm(name, x, {false, kEpsilon, weights_.vector(name + ".weight", d_.width)});
  }

  const Json& config_;
  ModelGraph& model_;
  Dimensions& d_;
  const Policy& policy_;
  WeightReader weights_;
  Builder b_;
  ModernBert encoder_;
};

}  // namespace

void describe_modernbert_translator(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model) {
  model.logits = ModernBertTranslator(checkpoint, policy, model).logits();
  const int size = model.dimensions.vocab_size;
  const auto token = [&](const char* key) { return checkpoint.config()[key].integer(0, size - 1); };
  model.search = {.start = token("bos"), .stops = {token("eos"), token("pad")}};
  // A folder without the files for text still works with ids.
  if (const std::filesystem::path file = checkpoint.folder() / "vocab.json"; has_entry(file)) {
    const CompactVocabulary vocabulary(file);
    if (vocabulary.size() != size) {
      fail("{}: dat_ids has {} entries, but config.json implies {}. Check that both belong to the same model",
           file.string(), vocabulary.size(), size);
    }
    model.search.banned = vocabulary.kana_beginnings();
  }
}

}  // namespace strop

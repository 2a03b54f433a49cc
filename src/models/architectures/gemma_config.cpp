#include "models/architectures/gemma_config.h"

#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/decoder_config.h"

namespace strop {
namespace {

bool is_text_only(const Json& config) {
  const std::string& type = config["model_type"].string();
  return type == "gemma2" || type.ends_with("_text");
}

// A null turns a cap off, unlike a missing key.
float read_cap(const Json& config, const char* key, double fallback) {
  return static_cast<float>(!config.contains(key)   ? fallback
                            : config[key].is_null() ? 0
                                                    : positive_number(config[key], 0));
}

}  // namespace

GemmaConfig::GemmaConfig(const Json& config)
    : text(is_text_only(config) ? config : config["text_config"]),
      is_gemma2(config["model_type"].string() == "gemma2"),
      is_gemma4(config["model_type"].string().starts_with("gemma4")) {
  const bool unified = config["model_type"].string().starts_with("gemma4_unified");
  refuse_variants();
  dimensions = {.vocab_size = dimension(text["vocab_size"], is_gemma4   ? 262144
                                                            : is_gemma2 ? 256000
                                                                        : 262208),
                .context_length = dimension(text["max_position_embeddings"], unified     ? 262144
                                                                             : is_gemma2 ? 8192
                                                                                         : 131072),
                .layers = dimension(text["num_hidden_layers"], is_gemma4 ? 30 : 26),
                .width = dimension(text["hidden_size"], 2304),
                .mlp_width = dimension(text["intermediate_size"], 9216),
                .heads = dimension(text["num_attention_heads"], 8),
                .kv_heads = dimension(text["num_key_value_heads"], 4),
                .head_size = dimension(text["head_dim"], 256)};
  check_heads(text["num_key_value_heads"], dimensions.kv_heads, text["head_dim"], dimensions.head_size);
  window_ = dimension(text["sliding_window"], unified ? 1024 : is_gemma4 ? 512 : 4096);
  if (const Json types = text["layer_types"]; !types.is_null() && std::cmp_not_equal(types.size(), dimensions.layers)) {
    types.reject(fmt::format("has {} entries, but num_hidden_layers is {}", types.size(), dimensions.layers));
  }
  // In transformers, Gemma 3 with a vision tower leaves its logits uncapped whatever the config says.
  if (is_gemma4 || is_text_only(config)) softcap = read_cap(text, "final_logit_softcapping", is_gemma2 ? 30 : 0);
  if (is_gemma2) attention_softcap = read_cap(text, "attn_logit_softcapping", 50);
  if (is_gemma4) {
    read_gemma4(unified);
  } else {
    attention_scale = static_cast<float>(1 / std::sqrt(positive_number(text["query_pre_attn_scalar"], 256)));
  }
}

void GemmaConfig::refuse_variants() const {
  const Json both_ways = text["use_bidirectional_attention"];
  if (is_gemma4 ? both_ways.string_or("vision") != "vision" : both_ways.boolean_or(false)) {
    both_ways.reject(fmt::format("is {}: this is an embedding model, which does not generate text. Use a causal one",
                                 both_ways.dump()));
  }
  if (is_gemma4) {
    require_default(text["is_causal"], "true");
  } else {
    require_uniform_causal(text);
  }
  if (const Json cap = text["attn_logit_softcapping"]; !is_gemma2 && !cap.is_null()) {
    cap.reject("must be null: Gemma 3 and 4 do not cap attention scores. Check that this is not a Gemma 2 model");
  }
}

void GemmaConfig::read_experts() {
  const auto required = [&](const char* key) { return text[key].integer(1, kMaxDimension); };
  dimensions.experts = required("num_experts");
  dimensions.experts_per_token = required("top_k_experts");
  dimensions.expert_width = required("moe_intermediate_size");
  check_experts(text["top_k_experts"], dimensions);
}

void GemmaConfig::read_gemma4(bool unified) {
  if (unified) require_default(text["enable_moe_block"], "false");
  if (text["enable_moe_block"].boolean_or(false)) read_experts();
  const int layers = dimensions.layers;
  shared_layers_ = text["num_kv_shared_layers"].integer_or(0, 0, layers - 1);
  if (!unified) {
    ple_width = text["hidden_size_per_layer_input"].integer_or(256, 0, kMaxDimension / layers);
    ple_rows = dimension(text["vocab_size_per_layer_input"], 262144);
    if (ple_width > kMaxDimension / layers) text["num_hidden_layers"].reject("is too large for per-layer embeddings");
  }
  if (text["per_layer_config"].is_null()) return;
  text["per_layer_config"].for_each_member([&](const std::string& key, const Json& overrides) {
    int index = -1;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), index);
    if (end != key.data() + key.size() || index < 0 || index >= layers) {
      overrides.reject(fmt::format("must be named after a layer, from 0 to {}", layers - 1));
    }
    overrides.for_each_member([](const std::string& name, const Json& value) {
      if (name == "head_dim" || name == "num_key_value_heads") return;
      value.reject("cannot differ by layer; only head_dim and num_key_value_heads can");
    });
    layer_overrides_.emplace(index, overrides);
  });
}

void GemmaConfig::check_heads(const Json& kv_heads_key, int kv_heads, const Json& size_key, int head_size) const {
  const int heads = dimensions.heads;
  require_divisor(kv_heads_key, kv_heads, "num_attention_heads", heads);
  if (head_size % 2 != 0 || head_size > kMaxDimension / heads) {
    size_key.reject(
        fmt::format("is {}; with {} heads it must be even and at most {}", head_size, heads, kMaxDimension / heads));
  }
}

bool GemmaConfig::is_sliding(int layer) const {
  // transformers makes Gemma 4's last layer global whatever the config says.
  if (is_gemma4 && layer == dimensions.layers - 1) return false;
  if (text["layer_types"].is_null()) {
    return (layer + 1) % (is_gemma4 ? 6 : is_gemma2 ? 2 : dimension(text["sliding_window_pattern"], 6)) != 0;
  }
  return layer_window(text["layer_types"].at(layer), window_) != 0;
}

GemmaLayer GemmaConfig::layer(int index) const {
  const bool sliding = is_sliding(index);
  GemmaLayer layer{.window = sliding ? window_ : 0,
                   .head_size = dimensions.head_size,
                   .kv_heads = dimensions.kv_heads,
                   .mlp_width = dimensions.mlp_width};
  if (!is_gemma4) return layer;
  layer.keys_are_values = !sliding && text["attention_k_eq_v"].boolean_or(false);
  layer.shares_kv = index >= dimensions.layers - shared_layers_;
  if (layer.shares_kv && text["use_double_wide_mlp"].boolean_or(false)) layer.mlp_width *= 2;

  const auto set_heads = [&](const Json& kv_heads, const Json& head_size, int default_size) {
    layer.kv_heads = dimension(kv_heads, layer.kv_heads);
    layer.head_size = dimension(head_size, default_size);
    check_heads(kv_heads, layer.kv_heads, head_size, layer.head_size);
  };
  if (const auto own = layer_overrides_.find(index); own != layer_overrides_.end()) {
    set_heads(own->second["num_key_value_heads"], own->second["head_dim"], layer.head_size);
  } else if (!sliding && !text.contains("per_layer_config")) {
    set_heads(layer.keys_are_values ? text["num_global_key_value_heads"] : Json(), text["global_head_dim"], 512);
  }
  return layer;
}

Rope GemmaConfig::rope(const GemmaLayer& layer) const {
  static const Json gemma4_defaults = Json::parse(
      R"({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})", "transformers' defaults");
  const bool sliding = layer.window != 0;
  const Json given = text["rope_parameters"];
  if (given.contains("rope_type") || given.contains("rope_theta")) {
    given.reject("must have an entry for each of sliding_attention and full_attention");
  }
  const Json settings =
      (is_gemma4 && given.is_null() ? gemma4_defaults : given)[sliding ? "sliding_attention" : "full_attention"];
  double theta = sliding ? 1e4 : 1e6;
  // Gemma 3's configs from transformers 4 have keys of their own.
  if (!is_gemma4) theta = positive_number(text[sliding ? "rope_local_base_freq" : "rope_theta"], theta);
  const Json scaling = is_gemma4 || sliding ? Json() : text["rope_scaling"];
  return read_layer_rope(scaling.is_null() ? settings : scaling, positive_number(settings["rope_theta"], theta),
                         layer.head_size, dimensions.context_length);
}

}  // namespace strop

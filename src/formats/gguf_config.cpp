// From the metadata that llama.cpp's converter writes back to the keys of transformers' config classes.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json_writer.h"
#include "formats/derived_tensors.h"
#include "formats/gguf_model.h"

namespace strop {
namespace {

constexpr int kLargestGgufSetting = 1 << 24;
constexpr int kMostGgufLayers = 4096;

class GgufSettings {
 public:
  GgufSettings(const Json& metadata, const TensorMap& stored, std::string architecture)
      : metadata_(metadata), stored_(stored), architecture_(std::move(architecture)) {
    // The layers of a draft head come last.
    const int blocks = get("block_count").integer(1, kMostGgufLayers);
    layers = blocks - get("nextn_predict_layers").integer_or(0, 0, blocks - 1);
    width = size("embedding_length");
    heads = most("attention.head_count");
    head_size = get("attention.key_length").integer_or(width / heads, 1, kLargestGgufSetting);
  }

  Json get(std::string_view key) const { return metadata_[fmt::format("{}.{}", architecture_, key)]; }
  int size(std::string_view key) const { return get(key).integer(1, kLargestGgufSetting); }
  int size_or(std::string_view key, int fallback) const {
    return get(key).integer_or(fallback, 0, kLargestGgufSetting);
  }

  /// Of a key that is one number or a list by layer.
  int of_layer(std::string_view key, int layer) const {
    const Json value = get(key);
    return (value.is_array() ? value.at(layer) : value).integer(0, kLargestGgufSetting);
  }
  int most(std::string_view key) const {
    int found = 1;
    for (int layer = 0; layer < layers; ++layer) found = std::max(found, of_layer(key, layer));
    return found;
  }
  int kv_heads(int layer) const {
    return get("attention.head_count_kv").is_null() ? heads : of_layer("attention.head_count_kv", layer);
  }
  /// Of a key that is a list of flags by layer, or a period after which one layer has none.
  bool flag_of_layer(std::string_view key, int period, int layer) const {
    const Json value = get(key);
    if (!value.is_array()) return (layer + 1) % value.integer_or(period, 1, kMostGgufLayers) != 0;
    return value.at(layer).is_bool() ? value.at(layer).boolean() : value.at(layer).integer() != 0;
  }
  bool is_sliding(int period, int layer) const {
    return size_or("attention.sliding_window", 0) > 0 &&
           flag_of_layer("attention.sliding_window_pattern", period, layer);
  }

  const Tensor* find(const std::string& name) const {
    const auto entry = stored_.find(name);
    return entry == stored_.end() ? nullptr : &entry->second;
  }
  bool layer_has(int layer, std::string_view name) const {
    return find(fmt::format("blk.{}.{}", layer, name)) != nullptr;
  }
  bool any_layer_has(std::string_view name) const {
    for (int layer = 0; layer < layers; ++layer) {
      if (layer_has(layer, name)) return true;
    }
    return false;
  }
  /// A tensor with a number for each pair of a head that turns.
  std::vector<float> factors(const Tensor& tensor) const {
    if (tensor.shape.size() != 1 || tensor.shape[0] > head_size)
      fail("{}: tensor {} does not fit heads of {}. Download the file again", tensor.file, tensor.name, head_size);
    return values_of(tensor);
  }

  /// Sets `key` if the file has `own`.
  void copy(Report& to, const char* key, std::string_view own) const {
    if (!get(own).is_null()) to.add(key, as_report(get(own)));
  }
  Report by_layer(const std::function<Report(int layer)>& value) const {
    Report list = Report::list();
    for (int layer = 0; layer < layers; ++layer) list.push(value(layer));
    return list;
  }

  int layers;
  int width;
  int heads;
  int head_size;

 private:
  const Json& metadata_;
  const TensorMap& stored_;
  std::string architecture_;
};

Report plain_gguf_rope(double theta) { return Report::record().add("rope_type", "default").add("rope_theta", theta); }

// A later member of a Report replaces an earlier one of the same key.
Report gguf_rope(const GgufSettings& s, double default_theta = 1e4) {
  Report rope = plain_gguf_rope(s.get("rope.freq_base").number_or(default_theta));
  if (const int turning = s.size_or("rope.dimension_count", s.head_size); turning != s.head_size) {
    rope.add("partial_rotary_factor", std::nextafter(static_cast<double>(turning) / s.head_size, 2.0));
  }
  const Json type = s.get("rope.scaling.type");
  const double factor = s.get("rope.scaling.factor").number_or(s.get("rope.scale_linear").number_or(1));
  const Tensor* longer = s.find("rope_factors_long.weight");
  const Tensor* shorter = s.find("rope_factors_short.weight");
  if (const Tensor* divisors = s.find("rope_freqs.weight")) {
    // Llama 3's scaling is stored as its result: a divisor for each frequency, whatever the length.
    const Report list = Report::list(s.factors(*divisors));
    rope.add("rope_type", "longrope").add("short_factor", list).add("long_factor", list).add("attention_factor", 1.0);
    rope.add("original_max_position_embeddings", s.size("context_length"));
  } else if (longer != nullptr && shorter != nullptr) {
    rope.add("rope_type", "longrope").add("short_factor", Report::list(s.factors(*shorter)));
    rope.add("long_factor", Report::list(s.factors(*longer)));
    rope.add("attention_factor", s.get("rope.scaling.attn_factor").number_or(1));
    s.copy(rope, "original_max_position_embeddings", "rope.scaling.original_context_length");
  } else if (type.string_or("") == "yarn") {
    rope.add("rope_type", "yarn").add("factor", factor);
    s.copy(rope, "original_max_position_embeddings", "rope.scaling.original_context_length");
    s.copy(rope, "truncate", "rope.scaling.yarn_truncate");
    s.copy(rope, "attention_factor", "rope.scaling.yarn_attn_factor");
    s.copy(rope, "beta_fast", "rope.scaling.yarn_beta_fast");
    s.copy(rope, "beta_slow", "rope.scaling.yarn_beta_slow");
  } else if (type.string_or("linear") == "linear") {
    if (factor != 1 && factor != 0) rope.add("rope_type", "linear").add("factor", factor);
  } else if (type.string() != "none") {
    type.reject(fmt::format("is {}, which Strop does not know or whose tensors are missing", type.dump()));
  }
  return rope;
}

Report gguf_layer_types(const GgufSettings& s, int period) {
  return s.by_layer([&](int layer) { return s.is_sliding(period, layer) ? "sliding_attention" : "full_attention"; });
}

void add_gguf_windows(const GgufSettings& s, int period, Report& config) {
  config.add("layer_types", gguf_layer_types(s, period));
  if (const int window = s.size_or("attention.sliding_window", 0); window > 0) config.add("sliding_window", window);
}

void add_gguf_experts(const GgufSettings& s, const char* count_key, Report& config) {
  config.add(count_key, s.size("expert_count")).add("num_experts_per_tok", s.most("expert_used_count"));
}

int gguf_expert_width(const GgufSettings& s) {
  const char* own = "expert_feed_forward_length";
  return s.most(s.get(own).is_null() ? "feed_forward_length" : own);
}

void configure_llama(const GgufSettings& s, Report& config) {
  if (s.size_or("expert_count", 0) == 0) return;
  add_gguf_experts(s, "num_local_experts", config.add("model_type", "mixtral"));
}

void configure_qwen3_moe(const GgufSettings& s, Report& config) {
  add_gguf_experts(s, "num_experts", config);
  config.add("moe_intermediate_size", gguf_expert_width(s)).add("norm_topk_prob", true);
}

void configure_qwen3_5(const GgufSettings& s, Report& config) {
  const int value_heads = s.size("ssm.time_step_rank");
  const auto type_of = [&](int layer) { return s.layer_has(layer, "ssm_a") ? "linear_attention" : "full_attention"; };
  config.add("layer_types", s.by_layer(type_of))
      .add("linear_conv_kernel_dim", s.size("ssm.conv_kernel"))
      .add("linear_key_head_dim", s.size("ssm.state_size"))
      .add("linear_num_key_heads", s.size("ssm.group_count"))
      .add("linear_num_value_heads", value_heads)
      .add("linear_value_head_dim", s.size("ssm.inner_size") / value_heads);
  // The config class assumes a quarter.
  if (s.size("rope.dimension_count") == s.head_size)
    config.add("rope_parameters", gguf_rope(s).add("partial_rotary_factor", 1.0));
  if (s.size_or("expert_count", 0) == 0) return;
  configure_qwen3_moe(s, config);
  config.add("shared_expert_intermediate_size", s.size("expert_shared_feed_forward_length"));
}

// The file does not hold query_pre_attn_scalar. Only the 27B of each generation has another than its head's size.
void add_gemma_settings(const GgufSettings& s, int period, int layers_of_27b, Report& config) {
  add_gguf_windows(s, period, config);
  config.add("query_pre_attn_scalar", s.layers == layers_of_27b ? s.width / s.heads : s.head_size);
  const double cap = s.get("final_logit_softcapping").number_or(0);
  config.add("final_logit_softcapping", cap == 0 ? Report() : Report(cap));
}

Report gemma_ropes(const GgufSettings& s, Report global) {
  return Report::record()
      .add("full_attention", std::move(global))
      .add("sliding_attention", plain_gguf_rope(s.get("rope.freq_base_swa").number_or(1e4)));
}

void configure_gemma2(const GgufSettings& s, Report& config) {
  add_gemma_settings(s, 2, 46, config);
  s.copy(config, "attn_logit_softcapping", "attn_logit_softcapping");
}

void configure_gemma3(const GgufSettings& s, Report& config) {
  add_gemma_settings(s, 6, 62, config);
  config.add("rope_parameters", gemma_ropes(s, gguf_rope(s, 1e6)));
}

void configure_gemma4(const GgufSettings& s, Report& config) {
  add_gemma_settings(s, 6, 0, config);
  Report global = plain_gguf_rope(s.get("rope.freq_base").number_or(1e6));
  if (const Tensor* tensor = s.find("rope_freqs.weight")) {
    // The pairs that do not turn have a huge divisor.
    const std::vector<float> divisors = s.factors(*tensor);
    const double share = static_cast<double>(std::ranges::count(divisors, 1.0F)) / static_cast<double>(divisors.size());
    global.add("rope_type", "proportional").add("partial_rotary_factor", std::nextafter(share, 1.0));
  }
  const int sliding_size = s.size("attention.key_length_swa");
  Report own_heads = Report::record();
  bool keys_are_values = false;
  for (int layer = 0; layer < s.layers; ++layer) {
    own_heads.add(std::to_string(layer), Report::record()
                                             .add("head_dim", s.is_sliding(6, layer) ? sliding_size : s.head_size)
                                             .add("num_key_value_heads", s.kv_heads(layer)));
    keys_are_values |= s.layer_has(layer, "attn_k.weight") && !s.layer_has(layer, "attn_v.weight");
  }
  const int mlp_width = s.of_layer("feed_forward_length", 0);
  config.add("rope_parameters", gemma_ropes(s, std::move(global)))
      .add("head_dim", sliding_size)
      .add("per_layer_config", std::move(own_heads))
      .add("attention_k_eq_v", keys_are_values)
      .add("num_kv_shared_layers", s.size_or("attention.shared_kv_layers", 0))
      .add("intermediate_size", mlp_width)
      .add("use_double_wide_mlp", s.most("feed_forward_length") > mlp_width)
      .add("hidden_size_per_layer_input", s.size_or("embedding_length_per_layer_input", 0));
  if (const Tensor* table = s.find("per_layer_token_embd.weight"))
    config.add("vocab_size_per_layer_input", table->shape[0]);
  if (!s.any_layer_has("ffn_gate_inp.weight")) return;
  config.add("enable_moe_block", true)
      .add("num_experts", s.size("expert_count"))
      .add("top_k_experts", s.most("expert_used_count"))
      .add("moe_intermediate_size", gguf_expert_width(s));
}

void configure_gpt2(const GgufSettings& s, Report& config) {
  config.add("n_inner", s.most("feed_forward_length"));
  s.copy(config, "layer_norm_epsilon", "attention.layer_norm_epsilon");
}

void configure_gpt_neox(const GgufSettings& s, Report& config) {
  s.copy(config, "layer_norm_eps", "attention.layer_norm_epsilon");
  s.copy(config, "use_parallel_residual", "use_parallel_residual");
  if (s.size("rope.dimension_count") == s.head_size)
    config.add("rope_parameters", gguf_rope(s).add("partial_rotary_factor", 1.0));
}

void configure_gpt_oss(const GgufSettings& s, Report& config) {
  add_gguf_windows(s, 2, config);
  add_gguf_experts(s, "num_local_experts", config);
  // Older files leave out that YaRN is not truncated.
  config.add("intermediate_size", gguf_expert_width(s))
      .add("rope_parameters", gguf_rope(s).add("truncate", s.get("rope.scaling.yarn_truncate").boolean_or(false)));
}

// Granite 4 is written as one of the older kinds if it has no Mamba layers.
void configure_granite(const GgufSettings& s, Report& config) {
  config.add("attention_multiplier", s.get("attention.scale").number_or(1 / std::sqrt(s.head_size)));
  s.copy(config, "embedding_multiplier", "embedding_scale");
  s.copy(config, "residual_multiplier", "residual_scale");
  s.copy(config, "logits_scaling", "logit_scale");
  const bool has_experts = s.any_layer_has("ffn_gate_inp.weight");
  const bool has_mamba = s.any_layer_has("ssm_a");
  const bool has_rope = s.get("rope.scaling.finetuned").boolean_or(true);
  if (has_experts) add_gguf_experts(s, "num_local_experts", config.add("model_type", "granitemoe"));
  if (!has_mamba && has_rope && !s.any_layer_has("ffn_down_shexp.weight")) return;
  const auto type_of = [&](int layer) { return s.layer_has(layer, "ssm_a") ? "mamba" : "attention"; };
  config.add("model_type", "granitemoehybrid")
      .add("layer_types", s.by_layer(type_of))
      .add("position_embedding_type", has_rope ? "rope" : "nope")
      .add("shared_intermediate_size", s.size_or("expert_shared_feed_forward_length", s.most("feed_forward_length")));
  if (!has_experts) config.add("num_local_experts", 0);
  if (!has_mamba) return;
  config.add("mamba_n_heads", s.size("ssm.time_step_rank"))
      .add("mamba_d_head", s.size("ssm.inner_size") / s.size("ssm.time_step_rank"))
      .add("mamba_expand", s.size("ssm.inner_size") / s.width)
      .add("mamba_d_state", s.size("ssm.state_size"))
      .add("mamba_n_groups", s.size("ssm.group_count"))
      .add("mamba_d_conv", s.size("ssm.conv_kernel"))
      .add("mamba_conv_bias", s.any_layer_has("ssm_conv1d.bias"))
      .add("mamba_proj_bias", s.any_layer_has("ssm_in.bias"));
}

void configure_lfm2(const GgufSettings& s, Report& config) {
  config.add("layer_types", s.by_layer([&](int layer) { return s.kv_heads(layer) == 0 ? "conv" : "full_attention"; }))
      .add("block_auto_adjust_ff_dim", false)
      .add("conv_L_cache", s.size("shortconv.l_cache"))
      .add("conv_bias", s.any_layer_has("shortconv.conv.bias"));
  s.copy(config, "norm_eps", "attention.layer_norm_rms_epsilon");
  if (s.size_or("expert_count", 0) == 0) return;
  add_gguf_experts(s, "num_experts", config);
  config.add("moe_intermediate_size", gguf_expert_width(s))
      .add("num_dense_layers", s.size_or("leading_dense_block_count", 0))
      .add("use_expert_bias", s.any_layer_has("exp_probs_b.bias"));
}

void configure_olmo2(const GgufSettings& s, Report& config) {
  if (s.size_or("attention.sliding_window", 0) > 0) add_gguf_windows(s, 4, config.add("model_type", "olmo3"));
}

void configure_phi3(const GgufSettings& s, Report& config) {
  const int window = s.size_or("attention.sliding_window", 0);
  config.add("sliding_window", window == 0 ? Report() : Report(window));
  s.copy(config, "original_max_position_embeddings", "rope.scaling.original_context_length");
}

void configure_smollm3(const GgufSettings& s, Report& config) {
  const auto has_rope = [&](int layer) { return s.flag_of_layer("attention.rope_pattern", 4, layer) ? 1 : 0; };
  config.add("no_rope_layers", s.by_layer(has_rope));
}

struct GgufArchitecture {
  std::string_view name;
  const char* model_type;
  void (*configure)(const GgufSettings&, Report&) = nullptr;
};

constexpr GgufArchitecture kGgufArchitectures[] = {
    {"gemma2", "gemma2", configure_gemma2},
    {"gemma3", "gemma3_text", configure_gemma3},
    {"gemma4", "gemma4_text", configure_gemma4},
    {"gpt-oss", "gpt_oss", configure_gpt_oss},
    {"gpt2", "gpt2", configure_gpt2},
    {"gptneox", "gpt_neox", configure_gpt_neox},
    {"granite", "granite", configure_granite},
    {"granitehybrid", "granitemoehybrid", configure_granite},
    {"granitemoe", "granitemoe", configure_granite},
    {"lfm2", "lfm2", configure_lfm2},
    {"lfm2moe", "lfm2_moe", configure_lfm2},
    {"llama", "llama", configure_llama},
    {"olmo2", "olmo2", configure_olmo2},
    {"phi3", "phi3", configure_phi3},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen35", "qwen3_5_text", configure_qwen3_5},
    {"qwen35moe", "qwen3_5_moe_text", configure_qwen3_5},
    {"qwen3moe", "qwen3_moe", configure_qwen3_moe},
    {"smollm3", "smollm3", configure_smollm3},
};

const GgufArchitecture& gguf_architecture(const Json& name) {
  std::string known;
  for (const GgufArchitecture& architecture : kGgufArchitectures) {
    if (name.string() == architecture.name) return architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  name.reject(
      fmt::format("is {:.80}, an architecture that Strop does not read from GGUF. It reads {}", name.dump(), known));
}

}  // namespace

Json gguf_config(const Json& metadata, const TensorMap& stored, const std::string& file) {
  const GgufArchitecture& architecture = gguf_architecture(metadata["general.architecture"]);
  const GgufSettings s(metadata, stored, std::string(architecture.name));
  const Tensor* embedding = s.find("token_embd.weight");
  if (embedding == nullptr) fail("{}: it has no tensor token_embd.weight, so it is not a whole model", file);
  if (const Json causal = s.get("attention.causal"); !causal.boolean_or(true))
    causal.reject("is false: this is an embedding model, which Strop reads only from safetensors");

  Report config = Report::record();
  config.add("model_type", architecture.model_type)
      .add("vocab_size", embedding->shape[0])
      .add("max_position_embeddings", s.size("context_length"))
      .add("num_hidden_layers", s.layers)
      .add("hidden_size", s.width)
      .add("num_attention_heads", s.heads)
      .add("num_key_value_heads",
           s.get("attention.head_count_kv").is_null() ? s.heads : s.most("attention.head_count_kv"))
      .add("head_dim", s.head_size)
      .add("tie_word_embeddings", s.find("output.weight") == nullptr)
      .add("attention_bias", s.any_layer_has("attn_q.bias") || s.any_layer_has("attn_qkv.bias"))
      .add("mlp_bias", s.any_layer_has("ffn_up.bias"))
      .add("rope_parameters", gguf_rope(s))
      .add("bos_token_id", Report())
      .add("eos_token_id", Report());
  if (!s.get("feed_forward_length").is_null()) config.add("intermediate_size", s.most("feed_forward_length"));
  s.copy(config, "rms_norm_eps", "attention.layer_norm_rms_epsilon");
  s.copy(config, "hidden_act", "hidden_activation");
  if (architecture.configure != nullptr) architecture.configure(s, config);
  return as_json(config, file + " (read as a config.json)");
}

}  // namespace strop

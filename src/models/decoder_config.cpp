#include "models/decoder_config.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace strop {
namespace {

void read_experts(const Json& config, const Dimensions& defaults, Dimensions& d) {
  // transformers lets either name stand for the other.
  const Json count = config[config.contains("num_local_experts") ? "num_local_experts" : "num_experts"];
  d.experts = count.integer_or(defaults.experts, 0, kMaxDimension);
  if (d.experts == 0) return;
  d.experts_per_token = dimension(config["num_experts_per_tok"], defaults.experts_per_token);
  d.expert_width =
      defaults.expert_width == 0 ? d.mlp_width : dimension(config["moe_intermediate_size"], defaults.expert_width);
  check_experts(config["num_experts_per_tok"], d);
}

}  // namespace

void require_uniform_causal(const Json& config) {
  require_default(config["is_causal"], "true");
  require_default(config["per_layer_config"], "{}");
}

Dimensions decoder_dimensions(const Json& config, const Dimensions& defaults) {
  require_uniform_causal(config);
  Dimensions d{.vocab_size = dimension(config["vocab_size"], defaults.vocab_size),
               .context_length = dimension(config["max_position_embeddings"], defaults.context_length),
               .layers = dimension(config["num_hidden_layers"], defaults.layers),
               .width = dimension(config["hidden_size"], defaults.width),
               .mlp_width = dimension(config["intermediate_size"], defaults.mlp_width),
               .heads = dimension(config["num_attention_heads"], defaults.heads)};
  // A null here means one KV head for each query head, unlike a missing key.
  const bool by_default = !config.contains("num_key_value_heads") && defaults.kv_heads != 0;
  d.kv_heads = dimension(config["num_key_value_heads"], by_default ? defaults.kv_heads : d.heads);
  d.head_size = dimension(config["head_dim"], defaults.head_size != 0 ? defaults.head_size : d.width / d.heads);
  require_divisor(config["num_key_value_heads"], d.kv_heads, "num_attention_heads", d.heads);
  if (d.head_size == 0 || d.head_size % 2 != 0 || d.head_size > kMaxDimension / d.heads) {
    config["head_dim"].reject(fmt::format("comes to {}; with {} heads it must be even and from 2 to {}", d.head_size,
                                          d.heads, kMaxDimension / d.heads));
  }
  if (defaults.experts != 0) read_experts(config, defaults, d);
  return d;
}

void check_experts(const Json& per_token, const Dimensions& d) {
  if (d.experts_per_token > d.experts)
    per_token.reject(fmt::format("is {}, but there are only {} experts", d.experts_per_token, d.experts));
  dimension_product(per_token, d.experts_per_token, std::max(d.expert_width, d.width));
}

void require_divisor(const Json& key, int part, const char* whole_key, int whole) {
  if (whole % part != 0) key.reject(fmt::format("is {}, which does not divide {}, {}", part, whole_key, whole));
}

Json layer_entry(const Json& list, int layer, int layers) {
  if (list.is_null()) return list;
  if (std::cmp_less(list.size(), layers))
    list.reject(fmt::format("has {} entries, but num_hidden_layers is {}", list.size(), layers));
  Json entry = list.at(layer);
  if (entry.is_null()) entry.reject("must not be null");
  return entry;
}

std::string layer_type(const Json& entry, std::initializer_list<std::string_view> known) {
  std::string type = entry.string();
  if (type == "attention") type = "full_attention";
  if (type == "mamba") type = "linear_attention";
  if (std::ranges::find(known, type) != known.end()) return type;
  std::string names;
  for (const std::string_view name : known) names += fmt::format("{}{}", names.empty() ? "" : " or ", name);
  entry.reject(fmt::format("must be {}, found {}", names, entry.dump()));
}

int window_size(const Json& config, int fallback) {
  return dimension(config["sliding_window"], config.contains("sliding_window") ? 0 : fallback);
}

int layer_window(const Json& entry, int size) {
  if (layer_type(entry, {"full_attention", "sliding_attention"}) == "full_attention") return 0;
  if (size == 0) entry.reject("is sliding_attention, but use_sliding_window or sliding_window turns windows off");
  return size;
}

}  // namespace strop

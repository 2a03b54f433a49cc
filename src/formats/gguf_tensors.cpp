// Undoes llama.cpp's converter: first its cuts, joins and reorderings, under GGUF's names, and then the names.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "formats/derived_tensors.h"
#include "formats/gguf_model.h"

namespace strop {
namespace {

/// For the model types that start with `family`. A name that does not end in a dot is a whole tensor's.
struct GgufRenaming {
  std::string_view family;
  std::string_view own;
  std::string_view original;
};

// In both lists the first match counts.
constexpr GgufRenaming kGgufOuterNames[] = {
    {"gpt2", "token_embd.", "transformer.wte."},
    {"gpt2", "position_embd.", "transformer.wpe."},
    {"gpt2", "output_norm.", "transformer.ln_f."},
    {"gpt2", "blk.", "transformer.h."},
    {"gpt_neox", "token_embd.", "gpt_neox.embed_in."},
    {"gpt_neox", "output_norm.", "gpt_neox.final_layer_norm."},
    {"gpt_neox", "output.weight", "embed_out.weight"},
    {"gpt_neox", "blk.", "gpt_neox.layers."},
    {"gemma4", "per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight"},
    {"gemma4", "per_layer_model_proj.weight", "model.per_layer_model_projection.weight"},
    {"gemma4", "per_layer_proj_norm.weight", "model.per_layer_projection_norm.weight"},
    {"lfm2", "token_embd_norm.weight", "model.embedding_norm.weight"},
    {"", "token_embd.weight", "model.embed_tokens.weight"},
    {"", "output_norm.weight", "model.norm.weight"},
    {"", "output.weight", "lm_head.weight"},
    {"", "blk.", "model.layers."},
};

constexpr GgufRenaming kGgufLayerNames[] = {
    {"gemma", "ffn_norm.", "pre_feedforward_layernorm."},
    {"gemma4", "pre_ffw_norm_2.", "pre_feedforward_layernorm_2."},
    {"gemma4", "post_ffw_norm_1.", "post_feedforward_layernorm_1."},
    {"gemma4", "post_ffw_norm_2.", "post_feedforward_layernorm_2."},
    {"gemma4", "layer_output_scale.weight", "layer_scalar"},
    {"gemma4", "inp_gate.", "per_layer_input_gate."},
    {"gemma4", "proj.", "per_layer_projection."},
    {"gemma4", "post_norm.", "post_per_layer_input_norm."},
    {"gemma4", "ffn_gate_inp.weight", "router.proj.weight"},
    {"gemma4", "ffn_gate_inp.scale", "router.scale"},
    {"gemma4", "ffn_down_exps.scale", "router.per_expert_scale"},
    {"gemma4", "ffn_gate_up_exps.weight", "experts.gate_up_proj"},
    {"gemma4", "ffn_down_exps.weight", "experts.down_proj"},
    {"gpt2", "attn_norm.", "ln_1."},
    {"gpt2", "attn_qkv.", "attn.c_attn."},
    {"gpt2", "attn_output.", "attn.c_proj."},
    {"gpt2", "ffn_norm.", "ln_2."},
    {"gpt2", "ffn_up.", "mlp.c_fc."},
    {"gpt2", "ffn_down.", "mlp.c_proj."},
    {"gpt_neox", "attn_qkv.", "attention.query_key_value."},
    {"gpt_neox", "attn_output.", "attention.dense."},
    {"gpt_neox", "ffn_up.", "mlp.dense_h_to_4h."},
    {"gpt_neox", "ffn_down.", "mlp.dense_4h_to_h."},
    {"gpt_oss", "attn_sinks.weight", "self_attn.sinks"},
    {"gpt_oss", "ffn_gate_inp.", "mlp.router."},
    {"gpt_oss", "ffn_gate_up_exps.bias", "mlp.experts.gate_up_proj_bias"},
    {"gpt_oss", "ffn_down_exps.bias", "mlp.experts.down_proj_bias"},
    {"granitemoe", "ffn_gate_inp.weight", "block_sparse_moe.router.layer.weight"},
    {"granitemoe", "ffn_gate_up_exps.weight", "block_sparse_moe.input_linear.weight"},
    {"granitemoe", "ffn_down_exps.weight", "block_sparse_moe.output_linear.weight"},
    {"granitemoe", "ffn_gate_up_shexp.weight", "shared_mlp.input_linear.weight"},
    {"granitemoe", "ffn_down_shexp.weight", "shared_mlp.output_linear.weight"},
    {"granitemoe", "ffn_down.weight", "shared_mlp.output_linear.weight"},
    {"granitemoe", "ssm_in.", "mamba.in_proj."},
    {"granitemoe", "ssm_conv1d.", "mamba.conv1d."},
    {"granitemoe", "ssm_dt.bias", "mamba.dt_bias"},
    {"granitemoe", "ssm_a", "mamba.A_log"},
    {"granitemoe", "ssm_d", "mamba.D"},
    {"granitemoe", "ssm_norm.", "mamba.norm."},
    {"granitemoe", "ssm_out.", "mamba.out_proj."},
    {"lfm2", "attn_norm.", "operator_norm."},
    {"lfm2", "attn_q_norm.", "self_attn.q_layernorm."},
    {"lfm2", "attn_k_norm.", "self_attn.k_layernorm."},
    {"lfm2", "attn_output.", "self_attn.out_proj."},
    {"lfm2", "shortconv.conv.", "conv.conv."},
    {"lfm2", "shortconv.in_proj.", "conv.in_proj."},
    {"lfm2", "shortconv.out_proj.", "conv.out_proj."},
    {"lfm2", "ffn_norm.", "ffn_norm."},
    {"lfm2", "ffn_gate.", "feed_forward.w1."},
    {"lfm2", "ffn_down.", "feed_forward.w2."},
    {"lfm2", "ffn_up.", "feed_forward.w3."},
    {"lfm2", "ffn_gate_inp.weight", "feed_forward.gate.weight"},
    {"lfm2", "exp_probs_b.bias", "feed_forward.expert_bias"},
    {"lfm2", "ffn_gate_up_exps.weight", "feed_forward.experts.gate_up_proj"},
    {"lfm2", "ffn_down_exps.weight", "feed_forward.experts.down_proj"},
    {"phi3", "attn_qkv.", "self_attn.qkv_proj."},
    {"phi3", "ffn_up.", "mlp.gate_up_proj."},
    {"qwen3_5", "attn_qkv.weight", "linear_attn.in_proj_qkv.weight"},
    {"qwen3_5", "attn_gate.weight", "linear_attn.in_proj_z.weight"},
    {"qwen3_5", "ssm_alpha.weight", "linear_attn.in_proj_a.weight"},
    {"qwen3_5", "ssm_beta.weight", "linear_attn.in_proj_b.weight"},
    {"qwen3_5", "ssm_conv1d.weight", "linear_attn.conv1d.weight"},
    {"qwen3_5", "ssm_dt.bias", "linear_attn.dt_bias"},
    {"qwen3_5", "ssm_a", "linear_attn.A_log"},
    {"qwen3_5", "ssm_norm.weight", "linear_attn.norm.weight"},
    {"qwen3_5", "ssm_out.weight", "linear_attn.out_proj.weight"},
    {"qwen3_5", "ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"},
    {"qwen3_5", "ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"},
    {"qwen3_5", "ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"},
    {"qwen3_5", "ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"},
    {"", "attn_norm.", "input_layernorm."},
    {"", "attn_q.", "self_attn.q_proj."},
    {"", "attn_k.", "self_attn.k_proj."},
    {"", "attn_v.", "self_attn.v_proj."},
    {"", "attn_output.", "self_attn.o_proj."},
    {"", "attn_q_norm.", "self_attn.q_norm."},
    {"", "attn_k_norm.", "self_attn.k_norm."},
    {"", "post_attention_norm.", "post_attention_layernorm."},
    {"", "ffn_norm.", "post_attention_layernorm."},
    {"", "post_ffw_norm.", "post_feedforward_layernorm."},
    {"", "ffn_gate.", "mlp.gate_proj."},
    {"", "ffn_up.", "mlp.up_proj."},
    {"", "ffn_down.", "mlp.down_proj."},
    {"", "ffn_gate_inp.weight", "mlp.gate.weight"},
    {"", "ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"},
    {"", "ffn_down_exps.weight", "mlp.experts.down_proj"},
};

[[noreturn]] void refuse_gguf_shape(const Tensor& tensor) {
  fail("{}: the shape of tensor {}, {}, does not fit the metadata. Download the file again", tensor.file, tensor.name,
       shape_text(tensor.shape));
}

std::int64_t exact_quotient(const Tensor& tensor, std::int64_t rows, std::int64_t parts) {
  if (parts <= 0 || rows < parts || rows % parts != 0) refuse_gguf_shape(tensor);
  return rows / parts;
}

class GgufRestorer {
 public:
  GgufRestorer(const Json& config, TensorMap stored)
      : config_(config),
        type_(config["model_type"].string()),
        layers_(static_cast<int>(config["num_hidden_layers"].integer())),
        tensors_(std::move(stored)) {}

  TensorMap run() && {
    for (const char* name : {"rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"})
      tensors_.erase(name);
    for (int layer = 0; layer < layers_; ++layer) {
      prefix_ = fmt::format("blk.{}.", layer);
      restore_attention(".weight");
      restore_attention(".bias");
      restore_experts();
      if (is("qwen3_5") && find("ssm_a") != nullptr) restore_delta_net();
      restore_small_tensors();
    }
    TensorMap restored;
    for (auto& [name, tensor] : tensors_) {
      const std::optional<std::string> original = original_name(tensor);
      if (!original) continue;
      const bool has_one_added = is("gemma2") || is("gemma3") || (is("qwen3_5") && !name.ends_with("ssm_norm.weight"));
      if (has_one_added && name.ends_with("norm.weight"))
        tensor = with_values(tensor, [](float gain) { return gain - 1; });
      tensor.name = *original;
      if (!restored.emplace(*original, tensor).second) refuse_name(name, tensor);
    }
    return restored;
  }

 private:
  bool is(std::string_view family) const { return type_.starts_with(family); }
  std::int64_t setting(const char* key) const { return config_[key].integer(); }

  Tensor* find(const std::string& name) {
    const auto entry = tensors_.find(prefix_ + name);
    return entry == tensors_.end() ? nullptr : &entry->second;
  }
  void put(const std::string& name, Tensor tensor) {
    tensor.name = prefix_ + name;
    tensors_.insert_or_assign(prefix_ + name, std::move(tensor));
  }

  /// Cuts a tensor into parts of so many rows. The last takes the rest.
  void split(const std::string& name, const std::vector<std::string>& parts, std::vector<std::int64_t> rows) {
    if (find(name) == nullptr) return;
    const Tensor whole = std::move(tensors_.extract(prefix_ + name).mapped());
    std::int64_t first = 0;
    for (std::size_t i = 0; i < parts.size(); first += rows[i++]) {
      if (i == rows.size()) rows.push_back(whole.shape[0] - first);
      if (rows[i] < 1 || first + rows[i] > whole.shape[0] || whole.shape.size() > 2) refuse_gguf_shape(whole);
      put(parts[i], with_rows(whole, rows[i], [first](std::int64_t row) { return first + row; }));
    }
  }

  void join(const std::string& gate, const std::string& up, const std::string& name, Joining joining) {
    if (find(gate) == nullptr || find(up) == nullptr) return;
    if (find(gate)->shape != find(up)->shape || find(up)->shape.size() < 2) refuse_gguf_shape(*find(up));
    put(name, joined(*find(gate), *find(up), joining));
    tensors_.erase(prefix_ + gate);
    tensors_.erase(prefix_ + up);
  }

  void reorder(const std::string& name, const std::function<std::int64_t(std::int64_t)>& stored_row) {
    Tensor* tensor = find(name);
    if (tensor == nullptr) return;
    if (tensor->shape.size() > 2) refuse_gguf_shape(*tensor);
    *tensor = with_rows(*tensor, tensor->shape[0], stored_row);
  }

  void restore_attention(const std::string& ending) {
    const Tensor* fused = find("attn_qkv" + ending);
    const std::int64_t size = setting("head_dim");
    if (fused != nullptr && is("gpt_neox")) {
      // transformers keeps each head's query, key and value together.
      const std::int64_t width = exact_quotient(*fused, fused->shape[0], 3);
      exact_quotient(*fused, width, size);
      reorder("attn_qkv" + ending,
              [=](std::int64_t row) { return row / size % 3 * width + row / (3 * size) * size + row % size; });
    } else if (fused != nullptr && !is("gpt2") && !is("phi3") && find("ssm_a") == nullptr) {
      const Tensor* output = find("attn_output.weight");
      if (output == nullptr) refuse_gguf_shape(*fused);
      // Qwen3.5 has a gate beside each query.
      const std::int64_t queries = output->shape.back() * (is("qwen3_5") ? 2 : 1);
      const std::int64_t keys = exact_quotient(*fused, fused->shape[0] - queries, 2);
      split("attn_qkv" + ending, {"attn_q" + ending, "attn_k" + ending, "attn_v" + ending}, {queries, keys});
    }
    if (!is("llama") && !is("mixtral") && !is("granite") && !is("smollm3")) return;
    // llama.cpp rotates neighbours in these families, where transformers pairs the halves of a head.
    for (const std::string& name : {"attn_q" + ending, "attn_k" + ending}) {
      if (find(name) == nullptr) continue;
      const std::int64_t half = exact_quotient(*find(name), size, 2);
      exact_quotient(*find(name), find(name)->shape[0], size);
      reorder(name, [=](std::int64_t row) { return row / size * size + row % half * 2 + row / half % 2; });
    }
  }

  void restore_experts() {
    join("ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_gate_up_exps.weight",
         is("gpt_oss") ? Joining::kRowByRow : Joining::kMatrixByMatrix);
    join("ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_gate_up_exps.bias", Joining::kValueByValue);
    if (!is("granitemoe")) return;
    join("ffn_gate_shexp.weight", "ffn_up_shexp.weight", "ffn_gate_up_shexp.weight", Joining::kMatrixByMatrix);
    join("ffn_gate.weight", "ffn_up.weight", "ffn_gate_up_shexp.weight", Joining::kMatrixByMatrix);
  }

  // GGUF lists the first value head of every key head, then the second of each, and so on.
  void restore_delta_net() {
    const std::int64_t key_heads = setting("linear_num_key_heads");
    const std::int64_t heads = setting("linear_num_value_heads");
    const std::int64_t size = setting("linear_value_head_dim");
    const std::int64_t lead = 2 * key_heads * setting("linear_key_head_dim");
    split("attn_qkv_gate.weight", {"attn_qkv.weight", "attn_gate.weight"}, {lead + heads * size});
    split("ssm_beta_alpha.weight", {"ssm_beta.weight", "ssm_alpha.weight"}, {heads});
    const std::int64_t ratio = exact_quotient(*find("ssm_a"), heads, key_heads);
    if (ratio == 1) return;
    const auto by_head = [=](std::int64_t first, std::int64_t rows_each) {
      return [=](std::int64_t row) {
        if (row < first) return row;
        const std::int64_t head = (row - first) / rows_each;
        return first + (head % ratio * key_heads + head / ratio) * rows_each + (row - first) % rows_each;
      };
    };
    const auto regroup = [&](const char* name, std::int64_t first, std::int64_t rows_each) {
      if (find(name) != nullptr && find(name)->shape[0] != first + heads * rows_each) refuse_gguf_shape(*find(name));
      reorder(name, by_head(first, rows_each));
    };
    for (const char* name : {"attn_qkv.weight", "ssm_conv1d.weight"}) regroup(name, lead, size);
    regroup("attn_gate.weight", 0, size);
    for (const char* name : {"ssm_alpha.weight", "ssm_beta.weight", "ssm_a", "ssm_dt.bias"}) regroup(name, 0, 1);
    if (Tensor* output = find("ssm_out.weight")) {
      if (output->shape.back() != heads * size) refuse_gguf_shape(*output);
      *output = with_inputs(*output, by_head(0, size));
    }
  }

  void restore_small_tensors() {
    for (const char* name : {"ssm_conv1d.weight", "shortconv.conv.weight"}) {
      if (Tensor* taps = find(name); taps != nullptr && taps->shape.size() == 2)
        taps->shape.insert(taps->shape.begin() + 1, 1);
    }
    for (const char* name : {"ssm_a", "ssm_d", "ssm_norm.weight"}) {
      if (Tensor* tensor = find(name)) tensor->shape = {element_count(tensor->shape)};
    }
    if (Tensor* gate = find("ffn_gate_inp_shexp.weight")) gate->shape = {1, element_count(gate->shape)};
    if (Tensor* decay = find("ssm_a")) *decay = with_values(*decay, [](float value) { return std::log(-value); });
    const auto transpose = [&](std::initializer_list<const char*> names) {
      for (const char* name : names) {
        if (Tensor* tensor = find(name); tensor != nullptr && tensor->shape.size() > 1) *tensor = transposed(*tensor);
      }
    };
    if (is("gpt2")) transpose({"attn_qkv.weight", "attn_output.weight", "ffn_up.weight", "ffn_down.weight"});
    if (is("gpt_oss")) transpose({"ffn_gate_up_exps.weight", "ffn_down_exps.weight"});
  }

  [[noreturn]] void refuse_name(const std::string& name, const Tensor& tensor) const {
    fail("{}: it has a tensor {}, which Strop does not know for a model of type {}. Update Strop, or use another file",
         tensor.file, name, type_);
  }

  std::string renamed(std::span<const GgufRenaming> names, std::string_view name, const Tensor& tensor) const {
    for (const auto& [family, own, original] : names) {
      if (!is(family) || !name.starts_with(own)) continue;
      const std::string_view rest = name.substr(own.size());
      // Any other ending, such as that of a scale, would be ignored.
      if (rest.empty() || (own.ends_with('.') && (rest == "weight" || rest == "bias")))
        return fmt::format("{}{}", original, rest);
    }
    refuse_name(tensor.name, tensor);
  }

  /// Nothing for a tensor of a draft head.
  std::optional<std::string> original_name(const Tensor& tensor) const {
    constexpr std::string_view kLayers = "blk.";
    const std::string_view name = tensor.name;
    if (!name.starts_with(kLayers)) return renamed(kGgufOuterNames, name, tensor);
    int layer = -1;
    const auto [dot, error] = std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer);
    if (error != std::errc() || layer < 0 || *dot != '.') refuse_name(tensor.name, tensor);
    if (layer >= layers_ && is("qwen3_5")) return std::nullopt;
    return fmt::format("{}{}.{}", renamed(kGgufOuterNames, kLayers, tensor), layer,
                       renamed(kGgufLayerNames, name.substr(dot + 1 - name.data()), tensor));
  }

  const Json& config_;
  std::string type_;
  int layers_;
  TensorMap tensors_;
  std::string prefix_;  ///< of the layer that is being restored
};

}  // namespace

TensorMap restore_gguf_tensors(const Json& config, TensorMap stored) {
  return GgufRestorer(config, std::move(stored)).run();
}

}  // namespace strop

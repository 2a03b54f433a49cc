#include <algorithm>

#include "base/error.h"
#include "formats/derived_tensors.h"
#include "formats/encodings.h"

namespace strop {
namespace {

class MlxRestorer {
 public:
  MlxRestorer(const Json& config, TensorMap& tensors) : type_(config["model_type"].string_or("")), tensors_(tensors) {}

  void run() {
    for (const std::string& module : stems_before(".switch_mlp.down_proj.weight")) {
      const std::string original = type_ == "mixtral" ? module.substr(0, module.rfind('.')) + ".mlp" : module;
      restore_experts(module + ".switch_mlp", original + ".experts");
    }
    for (const std::string& module : stems_before(".switch_glu.down_proj.weight"))
      restore_experts(module + ".switch_glu", module);
    if (type_ == "gpt_oss") {
      for (const std::string& module : stems_before(".down_proj.weight")) restore_gpt_oss_experts(module);
    } else if (type_ == "granitemoehybrid") {
      for (const std::string& layer : stems_before(".mlp.down_proj.weight")) {
        join(layer + ".mlp", ".weight", layer + ".shared_mlp.input_linear.weight", Joining::kMatrixByMatrix);
        rename(layer + ".mlp.down_proj.weight", layer + ".shared_mlp.output_linear.weight");
      }
    } else if (type_ == "lfm2_moe") {
      for (const std::string& layer : stems_before(".feed_forward.down_proj.weight")) {
        for (const auto& [own, original] : {std::pair{"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}})
          rename(fmt::format("{}.feed_forward.{}.weight", layer, own),
                 fmt::format("{}.feed_forward.{}.weight", layer, original));
      }
    }
    // Only its convolutions tell such a checkpoint of Qwen3.5 from the original.
    if (!restore_convolutions() || !type_.starts_with("qwen3_5")) return;
    for (auto& [name, tensor] : tensors_) {
      if (name.ends_with("norm.weight") && !name.ends_with("linear_attn.norm.weight"))
        tensor = with_values(tensor, [](float gain) { return gain - 1; });
    }
  }

 private:
  std::vector<std::string> stems_before(std::string_view ending) const {
    std::vector<std::string> stems;
    for (const auto& [name, tensor] : tensors_) {
      if (name.ends_with(ending)) stems.push_back(name.substr(0, name.size() - ending.size()));
    }
    return stems;
  }

  void put(const std::string& name, Tensor tensor) {
    tensor.name = name;
    tensors_.insert_or_assign(name, std::move(tensor));
  }
  void rename(const std::string& name, const std::string& original) {
    if (auto entry = tensors_.extract(name)) put(original, std::move(entry.mapped()));
  }

  // What does not fit stays as it is, and is reported as missing under its original name.
  void join(const std::string& module, const char* ending, const std::string& original, Joining joining) {
    const auto gate = tensors_.find(module + ".gate_proj" + ending);
    const auto up = tensors_.find(module + ".up_proj" + ending);
    if (gate == tensors_.end() || up == tensors_.end()) return;
    if (gate->second.shape != up->second.shape || up->second.shape.size() < 2 || up->second.bytes.empty()) return;
    put(original, joined(gate->second, up->second, joining));
    tensors_.erase(gate);
    tensors_.erase(up);
  }

  void restore_experts(const std::string& module, const std::string& original) {
    join(module, ".weight", original + ".gate_up_proj", Joining::kMatrixByMatrix);
    rename(module + ".down_proj.weight", original + ".down_proj");
  }

  void restore_gpt_oss_experts(const std::string& module) {
    join(module, ".weight", module + ".gate_up_proj", Joining::kRowByRow);
    join(module, ".bias", module + ".gate_up_proj_bias", Joining::kValueByValue);
    rename(module + ".down_proj.weight", module + ".down_proj");
    rename(module + ".down_proj.bias", module + ".down_proj_bias");
    for (const char* name : {".gate_up_proj", ".down_proj"}) {
      if (const auto entry = tensors_.find(module + name); entry != tensors_.end())
        entry->second = transposed(entry->second);
    }
  }

  bool restore_convolutions() {
    bool found = false;
    for (auto& [name, tensor] : tensors_) {
      std::vector<std::int64_t>& shape = tensor.shape;
      if (!name.ends_with(".conv1d.weight") && !name.ends_with(".conv.conv.weight")) continue;
      if (shape.size() != 3 || shape[2] != 1 || shape[1] == 1) continue;
      std::swap(shape[1], shape[2]);
      found = true;
    }
    return found;
  }

  std::string type_;
  TensorMap& tensors_;
};

}  // namespace

void restore_mlx_layout(const Json& config, TensorMap& tensors) { MlxRestorer(config, tensors).run(); }

}  // namespace strop

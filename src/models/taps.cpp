#include "models/taps.h"

#include <utility>

namespace strop {
namespace {

constexpr std::pair<const char*, ValueId BlockTaps::*> kHookNames[] = {
    {"hook_resid_pre", &BlockTaps::resid_pre},
    {"attn.hook_q", &BlockTaps::q},
    {"attn.hook_k", &BlockTaps::k},
    {"attn.hook_v", &BlockTaps::v},
    {"attn.hook_z", &BlockTaps::z},
    {"hook_attn_out", &BlockTaps::attn_out},
    {"hook_resid_mid", &BlockTaps::resid_mid},
    {"cross_attn.hook_q", &BlockTaps::cross_q},
    {"cross_attn.hook_z", &BlockTaps::cross_z},
    {"hook_cross_attn_out", &BlockTaps::cross_attn_out},
    {"hook_resid_mid_cross", &BlockTaps::resid_mid_cross},
    {"mlp.hook_pre", &BlockTaps::mlp_pre},
    {"mlp.hook_pre_linear", &BlockTaps::mlp_pre_linear},
    {"mlp.hook_post", &BlockTaps::mlp_post},
    {"mlp.hook_expert_indices", &BlockTaps::expert_indices},
    {"mlp.hook_expert_weights", &BlockTaps::expert_weights},
    {"hook_mlp_out", &BlockTaps::mlp_out},
    {"hook_resid_post", &BlockTaps::resid_post},
};

}  // namespace

void add_block_taps(std::vector<Tap>& taps, Stack stack, int layer, const std::string& path, const BlockTaps& block) {
  const std::string side = stack == Stack::kEncoder ? "encoder." : stack == Stack::kDecoder ? "decoder." : "";
  const std::string prefix = side + "blocks." + std::to_string(layer) + ".";
  for (const auto& [name, member] : kHookNames) {
    if (block.*member != kAbsent) taps.push_back({prefix + name, block.*member, stack, false});
  }
  taps.push_back({path, block.resid_post, stack, true});
  for (const ModuleOutput& module : block.modules)
    taps.push_back({path + "." + module.path, module.value, stack, true});
}

}  // namespace strop

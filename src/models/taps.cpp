#include "models/taps.h"

#include <algorithm>

#include "models/model_graph.h"

namespace strop {
namespace {

struct AttentionTaps {
  ValueId q;
  ValueId k = kAbsent;
  ValueId v = kAbsent;
  ValueId rot_q = kAbsent;
  ValueId rot_k = kAbsent;
  ValueId z;
  ValueId projected;
  float scale = 1;
};

class TapList {
 public:
  TapList(ModelGraph& model, Stack stack, const std::string& place)
      : model_(model),
        stack_(stack),
        prefix_((stack == Stack::kEncoder   ? "encoder."
                 : stack == Stack::kDecoder ? "decoder."
                                            : "") +
                place) {}

  void add(const std::string& name, ValueId value, int heads = 0, TapPart part = TapPart::kWhole) {
    if (value == kAbsent) return;
    model_.taps.push_back({.name = prefix_ + name, .value = value, .stack = stack_, .heads = heads, .part = part});
  }

  void add_norm(const std::string& name, ValueId output) {
    add(name + ".hook_normalized", output, 0, TapPart::kNormalized);
  }

  void add_attention(const std::string& name, const AttentionTaps& t) {
    if (t.z == kAbsent) return;
    const Attention& op = attention_before(t.z);
    const CacheLayout& cache = model_.graph.caches[op.cache];
    const int heads = model_.graph.values[op.output].width / cache.head_size;
    add(name + ".hook_q", t.q, heads);
    add(name + ".hook_k", t.k, cache.heads);
    add(name + ".hook_v", t.v, cache.heads);
    add(name + ".hook_rot_q", t.rot_q, heads);
    add(name + ".hook_rot_k", t.rot_k, cache.heads);
    add(name + ".hook_attn_scores", op.output, heads, TapPart::kScores);
    add(name + ".hook_pattern", op.output, heads, TapPart::kPattern);
    add(name + ".hook_z", t.z, heads);
    add(name + ".hook_result", t.projected, heads, TapPart::kResult);
    model_.taps.back().mixed = t.z;
    model_.taps.back().scale = t.scale;
  }

 private:
  // A gate may stand between the two.
  const Attention& attention_before(ValueId z) const {
    const std::vector<Node>& nodes = model_.graph.nodes;
    const auto node = std::find_if(nodes.rbegin(), nodes.rend(), [z](const Node& candidate) {
      const auto* op = std::get_if<Attention>(&candidate.op);
      return op != nullptr && op->output <= z;
    });
    return std::get<Attention>(node->op);
  }

  ModelGraph& model_;
  Stack stack_;
  std::string prefix_;
};

}  // namespace

void add_embedding_taps(ModelGraph& model, Stack stack, ValueId tokens, ValueId positions) {
  TapList list(model, stack, "");
  list.add("hook_embed", tokens);
  list.add("hook_pos_embed", positions);
}

void add_block_taps(ModelGraph& model, Stack stack, int layer, const std::string& path, const BlockTaps& block) {
  TapList list(model, stack, "blocks." + std::to_string(layer) + ".");
  list.add("hook_resid_pre", block.resid_pre);
  list.add_norm("ln1", block.ln1);
  list.add_attention("attn", {.q = block.q,
                              .k = block.k,
                              .v = block.v,
                              .rot_q = block.rot_q,
                              .rot_k = block.rot_k,
                              .z = block.z,
                              .projected = block.projected != kAbsent ? block.projected : block.attn_out,
                              .scale = block.projected_scale});
  list.add_norm("ln1_post", block.ln1_post);
  list.add("hook_attn_out", block.attn_out);
  list.add("hook_resid_mid", block.resid_mid);
  list.add_norm("ln2", block.ln2);
  list.add_attention("cross_attn", {.q = block.cross_q, .z = block.cross_z, .projected = block.cross_attn_out});
  list.add("hook_cross_attn_out", block.cross_attn_out);
  list.add("hook_resid_mid_cross", block.resid_mid_cross);
  list.add_norm("ln3", block.ln3);
  list.add("mlp.hook_pre", block.mlp_pre);
  list.add("mlp.hook_pre_linear", block.mlp_pre_linear);
  list.add("mlp.hook_post", block.mlp_post);
  list.add("mlp.hook_expert_indices", block.expert_indices);
  list.add("mlp.hook_expert_weights", block.expert_weights);
  list.add_norm("ln2_post", block.ln2_post);
  list.add("hook_mlp_out", block.mlp_out);
  list.add("hook_resid_post", block.resid_post);
  model.taps.push_back({.name = path, .value = block.resid_post, .stack = stack, .alias = true});
  for (const ModuleOutput& module : block.modules)
    model.taps.push_back({.name = path + "." + module.path, .value = module.value, .stack = stack, .alias = true});
  if (stack != Stack::kEncoder) model.last_block = block.resid_post;
}

ValueId add_final_norm_tap(ModelGraph& model, Stack stack, ValueId output) {
  TapList(model, stack, "").add_norm("ln_final", output);
  return output;
}

}  // namespace strop

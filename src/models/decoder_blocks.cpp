#include "models/decoder_blocks.h"

#include <cmath>

#include "base/error.h"
#include "models/blocks.h"
#include "models/cache_layout.h"

namespace strop {
namespace {

struct ExpertWeights {
  Affine gate;
  Affine up;
  Affine down;
};

// The name of a tensor or module in the checkpoint, of two that it may have.
std::string stored_name(const BlockBuilder& block, const std::string& usual, const std::string& other,
                        const char* suffix = "") {
  return block.name(!other.empty() && !block.weights.has(block.name(usual) + suffix) ? other : usual);
}

ExpertWeights read_expert_weights(BlockBuilder& block, const ExpertsSpec& spec) {
  WeightReader& weights = block.weights;
  const Dimensions& d = block.d;
  const ExpertShape inward{.experts = d.experts, .columns = d.expert_width, .depth = d.width};
  const ExpertShape outward{.experts = d.experts, .columns = d.width, .depth = d.expert_width};
  const std::string name = block.name(spec.module);
  const std::string list = spec.list.empty() ? name : block.name(spec.list);
  if (!spec.bias && weights.has(fmt::format("{}.0.{}.weight", list, spec.names.down))) {
    const auto read = [&](const char* role, const char* module, ExpertShape shape) {
      const auto tensor_of = [&](int expert) { return fmt::format("{}.{}.{}.weight", list, expert, module); };
      return Affine{weights.separate_experts(name + role, tensor_of, shape)};
    };
    return {.gate = read(".gate_proj", spec.names.gate, inward),
            .up = read(".up_proj", spec.names.up, inward),
            .down = read(".down_proj", spec.names.down, outward)};
  }

  const auto read = [&](const char* role, const std::string& tensor, ExpertShape shape, int parts, int part) {
    ExpertPart place = spec.layout;
    place.parts = parts;
    place.part = part;
    return Affine{weights.fused_experts(name + role, tensor, shape, place)};
  };
  const std::string gate_up = stored_name(block, spec.module + ".gate_up_proj", spec.gate_up_stored_as);
  const std::string down = stored_name(block, spec.module + ".down_proj", spec.down_stored_as);
  ExpertWeights experts{.gate = read(".gate_proj", gate_up, inward, 2, 0),
                        .up = read(".up_proj", gate_up, inward, 2, 1),
                        .down = read(".down_proj", down, outward, 1, 0)};
  if (!spec.bias) return experts;
  const std::vector<float> both = weights.floats(gate_up + "_bias", {d.experts, 2 * d.expert_width});
  std::vector<float> halves[2];
  for (std::size_t i = 0; i < both.size(); ++i)
    halves[(spec.layout.interleaved ? i : i / d.expert_width) % 2].push_back(both[i]);
  experts.gate.bias = block.b.vector(std::move(halves[0]));
  experts.up.bias = block.b.vector(std::move(halves[1]));
  experts.down.bias = block.b.vector(weights.floats(down + "_bias", {d.experts, d.width}));
  return experts;
}

}  // namespace

ValueId self_attention(BlockBuilder& block, ValueId x, const AttentionSpec& spec) {
  const auto project = [&](const char* module, int heads) {
    return block.linear(spec.module + module, x, attention_class(block.window != 0), heads * block.d.head_size,
                        spec.input_bias);
  };
  block.taps.q = project(".q_proj", block.d.heads);
  block.taps.k = project(".k_proj", block.d.kv_heads);
  block.taps.v = project(".v_proj", block.d.kv_heads);
  return attend_projections(block, spec);
}

ValueId attend_projections(BlockBuilder& block, const AttentionSpec& spec, ValueId gate) {
  Builder& b = block.b;
  const Dimensions& d = block.d;
  const std::string name = block.name(spec.module);
  const auto norm = [&](const char* module, ValueId x) {
    if (spec.qk_norm == QkNorm::kNone) return x;
    return block.decoder.norm(name + "." + module, x, spec.qk_norm == QkNorm::kEachHead ? d.head_size : b.width(x));
  };
  ValueId queries = norm(spec.query_norm, block.taps.q);
  ValueId keys = norm(spec.key_norm, block.taps.k);
  const Rotation& rope = spec.rotation;
  if (rope.angles != kAbsent) {
    queries = block.taps.rot_q = b.rotate(name + ".rotated_queries", queries, rope.angles, rope.unrotated);
    keys = block.taps.rot_k = b.rotate(name + ".rotated_keys", keys, rope.angles, rope.unrotated);
  }
  const CacheId cache = b.cache(cache_layout(block.decoder.policy.kv(), {.heads = d.kv_heads,
                                                                         .head_size = d.head_size,
                                                                         .window = block.window,
                                                                         .rope_pairs = rope.pairs,
                                                                         .unrotated = rope.unrotated}));
  b.write_cache(cache, keys, block.taps.v);
  ValueId z = b.attend(name, {.queries = queries,
                              .cache = cache,
                              .scale = spec.scale != 0 ? spec.scale : attention_scale(d.head_size),
                              .sinks = spec.has_sinks ? block.weights.vector(name + ".sinks", d.heads) : kAbsent});
  if (gate != kAbsent) z = b.multiply(name + ".gated", z, b.activate(name + ".sigmoid", gate, Activation::kSigmoid));
  block.taps.z = z;
  const TensorClass kind = attention_class(block.window != 0);
  block.taps.projected = block.linear(spec.module + "." + spec.output, z, kind, d.width, spec.output_bias);
  return block.output_of(spec.module, block.taps.projected);
}

ValueId gated_mlp(BlockBuilder& block, ValueId x, const MlpSpec& spec) {
  BlockTaps& t = block.taps;
  const TensorClass kind = mlp_class(block.window != 0);
  const std::string prefix = spec.module + ".";
  if (spec.gate_up != nullptr) {
    const std::vector<ValueId> halves = block.stacked_linear(
        prefix + spec.gate_up, x, {{"gate", kind, spec.width}, {"up", kind, spec.width}}, spec.bias);
    t.mlp_pre = halves[0];
    t.mlp_pre_linear = halves[1];
  } else {
    t.mlp_pre = block.linear(prefix + spec.names.gate, x, kind, spec.width, spec.bias);
    t.mlp_pre_linear = block.linear(prefix + spec.names.up, x, kind, spec.width, spec.bias);
  }
  const ValueId active = block.b.activate(block.name(prefix + "act_fn"), t.mlp_pre, spec.activation);
  t.mlp_post = block.b.multiply(block.name(prefix + "gated"), active, t.mlp_pre_linear);
  return block.output_of(spec.module,
                         block.linear(prefix + spec.names.down, t.mlp_post, kind, block.d.width, spec.bias));
}

ValueId route_to_experts(BlockBuilder& block, ValueId x, const RouterSpec& spec) {
  Builder& b = block.b;
  const std::string name = block.name(spec.module);
  const Affine router = block.weights.linear(stored_name(block, spec.module, spec.stored_as, ".weight"),
                                             TensorClass::kGates, block.d.experts, b.width(x), spec.bias);
  block.decoder.model.roles[router.matrix].name = name;  // whichever name the checkpoint has
  Routing routing = spec.routing;
  routing.slots = block.d.experts_per_token;
  const ValueId routes = b.route(name + ".routes", block.output_of(spec.module, b.linear(name, x, router)), routing);
  block.taps.expert_weights = b.slice(name + ".weights", routes, 0, routing.slots);
  block.taps.expert_indices = b.slice(name + ".indices", routes, routing.slots, routing.slots);
  return routes;
}

ValueId routed_experts(BlockBuilder& block, ValueId x, ValueId routes, const ExpertsSpec& spec) {
  Builder& b = block.b;
  const std::string name = block.name(spec.module);
  const ExpertWeights experts = read_expert_weights(block, spec);
  ValueId gate = b.routed_linear(name + ".gate_proj", x, experts.gate, routes);
  ValueId up = b.routed_linear(name + ".up_proj", x, experts.up, routes);
  gate = b.activate(name + ".act_fn", gate, spec.activation);
  if (spec.up_activation != Activation::kIdentity) up = b.activate(name + ".clamped", up, spec.up_activation);
  const ValueId slots =
      b.routed_linear(name + ".down_proj", b.multiply(name + ".gated", gate, up), experts.down, routes);
  return block.output_of(spec.module, b.mix_slots(name, slots, routes));
}

ValueId short_convolution(BlockBuilder& block, ValueId x, const ConvolutionSpec& spec) {
  const std::string name = block.name(spec.module);
  const int width = block.b.width(x);
  const std::vector<float> by_column = block.weights.floats(name + ".weight", {width, 1, spec.taps});
  std::vector<float> by_tap(by_column.size());
  for (std::size_t i = 0; i < by_column.size(); ++i) by_tap[i % spec.taps * width + i / spec.taps] = by_column[i];
  return block.b.convolve(name, {.input = x,
                                 .taps = block.b.vector(std::move(by_tap)),
                                 .bias = spec.bias ? block.weights.vector(name + ".bias", width) : kAbsent,
                                 .activation = spec.activation});
}

ValueId recurrent_scan(BlockBuilder& block, const std::string& module, Scan op) {
  const std::string name = block.name(module);
  const int heads = block.b.width(op.steps);
  std::vector<float> log_decay = block.weights.floats(name + ".A_log", {heads});
  for (float& value : log_decay) value = -std::exp(value);
  op.log_decay = block.b.vector(std::move(log_decay));
  op.step_bias = block.weights.vector(name + ".dt_bias", heads);
  return block.b.scan(name + ".scan", op);
}

}  // namespace strop

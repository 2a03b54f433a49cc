#include "gpu/node_launcher.h"

#include <algorithm>

namespace strop::gpu {
namespace {

std::size_t aligned_floats(std::size_t rows, std::size_t width) { return round_up(rows * width, 64); }

}  // namespace

NodeLauncher::NodeLauncher(ResidentModel& model, const Program& program, const FrameBuffer& frame)
    : model_(model),
      weights_(model.weights),
      stream_(model.stream),
      kernels_(model.driver.kernels()),
      frame_(frame),
      placements_(program.placements),
      views_(place_values(program)),
      products_(model, views_) {
  for (const Placement& place : program.placements) readers_.push_back(place.output != kAbsent ? 1 : 0);
  for (const Node& node : program.nodes) {
    for (const ValueId input : inputs_of(node.op)) ++readers_[input];
  }
  reserve_scratch(program);
  // Choose writes only as much of its output as a rule asks for, and all of it is copied out.
  stream_.fill(arena_.data(), 0, arena_.size());
  stream_.synchronize();
}

// The caller's buffers are on the host, so their values get room after the planned ones.
std::vector<View> NodeLauncher::place_values(const Program& program) {
  std::vector<std::size_t> offsets;
  std::size_t size = aligned_floats(1, program.arena_size);
  for (ValueId id = 0; id < std::ssize(program.placements); ++id) {
    const Placement& place = program.placements[id];
    const bool callers = place.size == 0 && place.rows != Rows::kNone;
    offsets.push_back(callers ? size : place.offset);
    if (callers) size += aligned_floats(place.rows == Rows::kAll ? program.max_rows : program.max_last_rows, width(id));
  }
  arena_ = DeviceMemory(model_.driver, sizeof(float) * size, "a program's values");
  std::vector<View> views;
  for (ValueId id = 0; id < std::ssize(offsets); ++id)
    views.push_back({arena_.as<float>() + offsets[id], static_cast<std::size_t>(width(id))});
  return views;
}

void NodeLauncher::reserve_scratch(const Program& program) {
  std::size_t size = 0;
  for (const Node& node : program.nodes) {
    const int rows = node.rows == Rows::kAll ? program.max_rows : program.max_last_rows;
    if (const auto* linear = std::get_if<Linear>(&node.op)) {
      size = std::max(size, products_.reserve_scratch_floats(*linear, rows));
    } else if (const auto* attention = std::get_if<Attention>(&node.op)) {
      const int head_size = model_.graph.caches[attention->cache].head_size;
      const int splits = width(attention->queries) / head_size * AttentionArguments::kSplits;
      size = std::max(size, aligned_floats(std::min(rows, kFewRows), splits * (head_size + 2)));
    }
  }
  scratch_ = DeviceMemory(model_.driver, sizeof(float) * size, "a program's scratch memory");
}

RowSpan NodeLauncher::rows_of(const Node& node, RunShape shape) const {
  const bool last_only = node.rows == Rows::kLast;
  return {frame_.frame(), frame_.states(), last_only ? shape.last_bucket : shape.bucket, last_only};
}

// RoPE on the queries, RoPE on the keys and the cache write. The queries' output cannot lie where an input of the other
// two does, since those are alive when it is written.
bool NodeLauncher::launch_rotated_write(std::span<const Node, 3> nodes, RunShape shape) {
  const auto* queries = std::get_if<Rotate>(&nodes[0].op);
  const auto* keys = std::get_if<Rotate>(&nodes[1].op);
  const auto* write = std::get_if<CacheWrite>(&nodes[2].op);
  if (queries == nullptr || keys == nullptr || write == nullptr || nodes[0].rows != nodes[2].rows) return false;
  const KvShape& cache = model_.caches.shape(write->cache);
  if (!cache.is_plain() || write->keys != keys->output || readers_[keys->output] != 1) return false;
  if (keys->input == queries->output || write->values == queries->output) return false;
  const RowSpan rows = rows_of(nodes[2], shape);
  kernels_.cache_write(stream_,
                       {rows, cache, rotation(*keys, rows).rotation, view(write->values), rotation(*queries, rows)});
  return true;
}

void NodeLauncher::launch_all(std::span<const Node> nodes, RunShape shape) {
  while (!nodes.empty()) {
    const bool joined = nodes.size() >= 3 && launch_rotated_write(nodes.first<3>(), shape);
    if (!joined) launch(nodes.front(), shape);
    nodes = nodes.subspan(joined ? 3 : 1);
  }
}

void NodeLauncher::launch(const Node& node, RunShape shape) {
  const Launch at{rows_of(node, shape), shape};
  std::visit([&](const auto& op) { launch(op, at); }, node.op);
}

void NodeLauncher::launch(const Embed& op, const Launch& at) {
  for (int first = 0; first < model_.graph.matrices[op.table].columns;) {
    const PackedMatrix piece = weights_.matrix(op.table, first);
    kernels_.embed(stream_, {.rows = at.rows,
                             .table = piece,
                             .first_column = first,
                             .by_position = op.by_position,
                             .offset = op.offset,
                             .output = view(op.output)});
    first += piece.columns;
  }
}

void NodeLauncher::launch(const Norm& op, const Launch& at) {
  const NormGroup group = weights_.norm(op.parameters);
  kernels_.norm(stream_, {at.rows, view(op.input), view(op.output), group, width(op.input) / group.width});
}

void NodeLauncher::launch(const Pointwise& op, const Launch& at) {
  const Epilogue epilogue{.activation = op.activation, .addend = view(op.addend), .output = view(op.output)};
  kernels_.combine(stream_, {at.rows, width(op.output), view(op.input), view(op.factor), epilogue});
}

void NodeLauncher::launch(const Scale& op, const Launch& at) {
  const View gain{weights_.vector(op.gain)};
  const float constant = op.gain == kAbsent ? op.constant : 1;
  kernels_.combine(stream_, {at.rows, width(op.output), view(op.input), gain, {.output = view(op.output)}, constant});
}

void NodeLauncher::launch(const Slice& op, const Launch& at) {
  const View input{view(op.input).data + op.first, view(op.input).stride};
  kernels_.slice(stream_, {at.rows, width(op.output), width(op.input) / op.heads, width(op.output) / op.heads, input,
                           view(op.output)});
}

void NodeLauncher::launch(const Reorder& op, const Launch& at) {
  kernels_.gather(stream_, {at.rows, width(op.output), weights_.vector(op.order), view(op.input), view(op.output)});
}

void NodeLauncher::launch(const Join& op, const Launch& at) {
  View output = view(op.output);
  for (const Join::Part& part : op.parts) {
    const View input =
        part.value == kAbsent ? View{} : View{view(part.value).data + part.first, view(part.value).stride};
    kernels_.slice(stream_, {.rows = at.rows,
                             .width = part.count,
                             .from_head = part.count,
                             .to_head = part.count,
                             .input = input,
                             .output = output});
    output.data += part.count;
  }
}

void NodeLauncher::launch(const Linear& op, const Launch& at) { products_.launch(op, at.rows, scratch_.as<float>()); }

void NodeLauncher::launch(const Route& op, const Launch& at) {
  const Routing& routing = op.routing;
  kernels_.route(stream_, {.rows = at.rows,
                           .experts = width(op.logits),
                           .slots = routing.slots,
                           .sigmoid = routing.sigmoid,
                           .renormalize = routing.renormalize,
                           .epsilon = routing.epsilon,
                           .scale = routing.scale,
                           .selection_bias = weights_.vector(routing.selection_bias),
                           .expert_scales = weights_.vector(routing.expert_scales),
                           .logits = view(op.logits),
                           .output = view(op.output)});
}

void NodeLauncher::launch(const MixSlots& op, const Launch& at) {
  kernels_.mix_slots(
      stream_, {at.rows, width(op.routes) / 2, width(op.output), view(op.slots), view(op.routes), view(op.output)});
}

void NodeLauncher::launch(const Convolve& op, const Launch& at) {
  kernels_.convolve(stream_, {.rows = at.rows,
                              .state = op.state,
                              .width = width(op.input),
                              .tap_count = static_cast<int>(model_.graph.vectors[op.taps].size()) / width(op.input),
                              .taps = weights_.vector(op.taps),
                              .bias = weights_.vector(op.bias),
                              .activation = op.activation,
                              .input = view(op.input),
                              .output = view(op.output)});
}

void NodeLauncher::launch(const Scan& op, const Launch& at) {
  const int heads = width(op.steps);
  kernels_.scan(stream_, {.rows = at.rows,
                          .sequences = at.shape.segments,
                          .state = op.state,
                          .heads = heads,
                          .group = heads / (width(op.keys) / op.key_size),
                          .key_size = op.key_size,
                          .value_size = width(op.values) / heads,
                          .step_bias = weights_.vector(op.step_bias),
                          .log_decay = weights_.vector(op.log_decay),
                          .queries = view(op.queries),
                          .keys = view(op.keys),
                          .values = view(op.values),
                          .steps = view(op.steps),
                          .rates = view(op.rates),
                          .output = view(op.output)});
}

void NodeLauncher::launch(const RotaryAngles& op, const Launch& at) {
  kernels_.angles(stream_, {at.rows, weights_.vector(op.frequencies), width(op.output) / 2, op.scale, view(op.output)});
}

RotateArguments NodeLauncher::rotation(const Rotate& op, const RowSpan& rows) const {
  const Rotation rotation{view(op.input), view(op.angles), width(op.angles) + op.unrotated, width(op.angles) / 2};
  return {rows, width(op.input), rotation, view(op.output)};
}

void NodeLauncher::launch(const Rotate& op, const Launch& at) { kernels_.rotate(stream_, rotation(op, at.rows)); }

void NodeLauncher::launch(const CacheWrite& op, const Launch& at) {
  kernels_.cache_write(stream_, {at.rows, model_.caches.shape(op.cache), {view(op.keys)}, view(op.values)});
}

// Without its views.
AttentionArguments NodeLauncher::attention(const Attention& op, const Launch& at) const {
  const CacheLayout& layout = model_.graph.caches[op.cache];
  const int heads = model_.graph.values[op.queries].width / layout.head_size;
  const bool causal = layout.kind == CacheKind::kCausal;
  const int reach = causal ? layout.window - 1 : op.reach;
  const int before = reach < 0 ? AttentionArguments::kNoLimit : reach;
  const std::size_t bias_size = op.relative_bias == kAbsent ? 0 : model_.graph.vectors[op.relative_bias].size();
  return {.rows = at.rows,
          .cache = model_.caches.shape(op.cache),
          .heads = heads,
          .segments = at.shape.segments,
          .most_keys = causal ? std::min(at.shape.most_keys, before + 1) : at.shape.most_keys,
          .reads_memory = layout.kind == CacheKind::kMemory,
          .before = before,
          .after = causal ? 0 : before,
          .scale = op.scale,
          .relative_bias = weights_.vector(op.relative_bias),
          .bias_size = static_cast<int>(bias_size) / heads,
          .softcap = op.softcap,
          .sinks = weights_.vector(op.sinks)};
}

void NodeLauncher::launch(const Attention& op, const Launch& at) {
  AttentionArguments arguments = attention(op, at);
  arguments.queries = view(op.queries);
  arguments.output = view(op.output);
  if (at.rows.most <= kFewRows && arguments.most_keys > kernels_.split_keys) arguments.partials = scratch_.as<float>();
  kernels_.attention(stream_, arguments);
}

void NodeLauncher::launch(const AttentionPart& op, const Launch& at) {
  AttentionArguments whole = attention(op.whole, at);
  whole.queries = view(op.input);
  whole.output = view(op.output);
  const int keys = width(op.kind == AttentionPart::Kind::kScores ? op.output : op.input) / whole.heads;
  kernels_.attention_part(stream_, {whole, op.kind, keys});
}

void NodeLauncher::launch(const Choose& op, const Launch& at) {
  const ChooseArguments arguments{at.rows, width(op.logits), view(op.logits), view(op.output)};
  kernels_.choose(stream_, arguments);
  if (at.shape.chained) kernels_.advance(stream_, arguments);
}

}  // namespace strop::gpu

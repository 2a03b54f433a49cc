#include "cuda/node_launcher.h"

#include <algorithm>

namespace strop::cuda {
namespace {

std::size_t aligned_floats(std::size_t rows, std::size_t width) { return round_up(rows * width, 64); }

// A large product multiplies the whole bucket, so rows that no op has written are read too.
DeviceMemory zeroed_floats(Stream& stream, std::size_t count, std::string_view purpose) {
  DeviceMemory memory(count * sizeof(float), purpose);
  if (count != 0) stream.fill(memory.data(), 0, memory.size());
  return memory;
}

}  // namespace

NodeLauncher::NodeLauncher(ResidentModel& model, const Program& program, const FrameBuffer& frame)
    : model_(model), stream_(model.stream), frame_(frame) {
  place_values(program);
  reserve_scratch(program);
}

// The caller's buffers are on the host, so their values get room after the planned ones.
void NodeLauncher::place_values(const Program& program) {
  std::vector<std::size_t> offsets;
  std::size_t size = aligned_floats(1, program.arena_size);
  for (ValueId id = 0; id < std::ssize(program.placements); ++id) {
    const Placement& place = program.placements[id];
    const bool callers = place.size == 0 && place.rows != Rows::kNone;
    offsets.push_back(callers ? size : place.offset);
    if (callers) size += aligned_floats(place.rows == Rows::kAll ? program.max_rows : program.max_last_rows, width(id));
  }
  arena_ = zeroed_floats(stream_, size, "a program's values");
  for (ValueId id = 0; id < std::ssize(offsets); ++id)
    views_.push_back({arena_.as<float>() + offsets[id], static_cast<std::size_t>(width(id))});
}

void NodeLauncher::reserve_scratch(const Program& program) {
  std::size_t size = 0;
  for (const Node& node : program.nodes) {
    const int rows = node.rows == Rows::kAll ? program.max_rows : program.max_last_rows;
    if (const auto* linear = std::get_if<Linear>(&node.op)) {
      for (const Projection& projection : linear->projections) {
        const int gated = projection.factor.matrix != kAbsent ? width(projection.output) : 0;
        size = std::max(size, aligned_floats(rows, width(linear->input)) + aligned_floats(rows, gated));
      }
    } else if (const auto* attention = std::get_if<Attention>(&node.op)) {
      const int head_size = model_.graph.caches[attention->cache].head_size;
      const int splits = width(attention->queries) / head_size * AttentionArguments::kSplits;
      size = std::max(size, aligned_floats(std::min(rows, kFewRows), splits * (head_size + 2)));
    }
  }
  scratch_ = zeroed_floats(stream_, size, "a program's scratch memory");
}

// Loading cuBLASLt is slow, and a short prompt has no use for it.
void NodeLauncher::prepare(RunShape shape) {
  if (shape.bucket > kFewRows) large_ = model_.large_products();
}

void NodeLauncher::launch(const Node& node, RunShape shape) {
  const bool last_only = node.rows == Rows::kLast;
  const Launch at{{frame_.frame(), frame_.states(), last_only ? shape.last_bucket : shape.bucket, last_only}, shape};
  // The device's row refuses a model with any other op.
  const auto launch_if_known = [&](const auto& op) {
    if constexpr (requires { this->launch(op, at); }) launch(op, at);
  };
  std::visit(launch_if_known, node.op);
}

NormGroup NodeLauncher::group_of(const NormParameters& norm) const {
  return {static_cast<int>(model_.graph.vectors[norm.gain].size()), norm.centered, norm.epsilon,
          model_.vector(norm.gain), model_.vector(norm.bias)};
}

FusedProjection NodeLauncher::fused(const Projection& p) const {
  return {model_.matrix(p.main.matrix),
          model_.matrix(p.factor.matrix),
          {model_.vector(p.main.bias), p.activation, model_.vector(p.factor.bias), view(p.addend), view(p.output)}};
}

void NodeLauncher::launch(const Embed& op, const Launch& at) {
  launch_embed(stream_, {at.rows, model_.matrix(op.table), op.by_position, op.offset, view(op.output)});
}

void NodeLauncher::launch(const Norm& op, const Launch& at) {
  const NormGroup group = group_of(op.parameters);
  launch_norm(stream_, {at.rows, view(op.input), view(op.output), group, width(op.input) / group.width});
}

void NodeLauncher::launch(const Pointwise& op, const Launch& at) {
  const Epilogue epilogue{.activation = op.activation, .addend = view(op.addend), .output = view(op.output)};
  launch_combine(stream_, {at.rows, width(op.output), view(op.input), view(op.factor), epilogue});
}

void NodeLauncher::launch(const Scale& op, const Launch& at) {
  const View gain{model_.vector(op.gain)};
  const float constant = op.gain == kAbsent ? op.constant : 1;
  launch_combine(stream_, {at.rows, width(op.output), view(op.input), gain, {.output = view(op.output)}, constant});
}

void NodeLauncher::launch(const Slice& op, const Launch& at) {
  const View input{view(op.input).data + op.first, view(op.input).stride};
  launch_combine(stream_, {at.rows, width(op.output), input, {}, {.output = view(op.output)}});
}

void NodeLauncher::multiply_large(const PackedMatrix& matrix, View input, int rows, View output) {
  auto* weights = large_->expanded.as<float>();
  const int most_panels = static_cast<int>(large_->expanded.size() / expanded_panel_bytes(matrix.depth));
  for (int column = 0; column < matrix.columns; column += most_panels * kPanelWidth) {
    const int columns = std::min(most_panels * kPanelWidth, matrix.columns - column);
    launch_expand(stream_, {matrix, column / kPanelWidth, ceil_div(columns, kPanelWidth), weights});
    large_->blas.multiply(stream_, {.rows = static_cast<std::size_t>(rows),
                                    .columns = static_cast<std::size_t>(columns),
                                    .depth = static_cast<std::size_t>(matrix.depth),
                                    .a = input.data,
                                    .a_stride = input.stride,
                                    .b = weights,
                                    .b_stride = round_up<std::size_t>(columns, kPanelWidth),
                                    .out = output.data + column,
                                    .out_stride = output.stride});
  }
}

void NodeLauncher::launch(const Linear& op, const Launch& at) {
  const int depth = width(op.input);
  const bool large = large_ != nullptr && at.rows.most > kFewRows;
  const auto scratch = [&](std::size_t offset, std::size_t columns) {
    return View{scratch_.as<float>() + offset, columns};
  };
  MatvecArguments few{at.rows, view(op.input), op.norm ? group_of(*op.norm) : NormGroup{}};
  if (op.norm && (large || few.norm.width != depth)) {
    launch_norm(stream_, {at.rows, few.input, scratch(0, depth), few.norm, depth / few.norm.width});
    few = {at.rows, scratch(0, depth)};
  }
  for (const Projection& projection : op.projections) {
    const FusedProjection p = fused(projection);
    if (!large) {
      few.projections[few.count++] = p;
      if (few.count < MatvecArguments::kMostProjections && &projection != &op.projections.back()) continue;
      launch_matvec(stream_, few);
      few.count = 0;
      continue;
    }
    const Epilogue& e = p.epilogue;
    multiply_large(p.main, few.input, at.rows.most, e.output);
    View factor;
    if (p.factor.data != nullptr) {
      factor = scratch(aligned_floats(at.rows.most, depth), p.factor.columns);
      multiply_large(p.factor, few.input, at.rows.most, factor);
    }
    if (e.bias != nullptr || e.activation != Activation::kIdentity || factor.data != nullptr ||
        e.addend.data != nullptr) {
      launch_combine(stream_, {at.rows, p.main.columns, e.output, factor, e});
    }
  }
}

void NodeLauncher::launch(const RotaryAngles& op, const Launch& at) {
  launch_angles(stream_, {at.rows, model_.vector(op.frequencies), width(op.output) / 2, op.scale, view(op.output)});
}

void NodeLauncher::launch(const Rotate& op, const Launch& at) {
  launch_rotate(stream_,
                {at.rows, width(op.input), width(op.angles), view(op.input), view(op.angles), view(op.output)});
}

void NodeLauncher::launch(const CacheWrite& op, const Launch& at) {
  launch_cache_write(stream_, {at.rows, model_.caches.shape(op.cache), view(op.keys), view(op.values)});
}

void NodeLauncher::launch(const Attention& op, const Launch& at) {
  using Arguments = AttentionArguments;
  const CacheLayout& layout = model_.graph.caches[op.cache];
  const int heads = width(op.queries) / layout.head_size;
  const bool causal = layout.kind == CacheKind::kCausal;
  const int reach = causal ? layout.window - 1 : op.reach;
  const int before = reach < 0 ? Arguments::kNoLimit : reach;
  const bool narrow = causal && before < Arguments::kSplitKeys;
  const bool split = at.shape.many_keys && at.rows.most <= kFewRows && !narrow;
  const std::size_t bias_size = op.relative_bias == kAbsent ? 0 : model_.graph.vectors[op.relative_bias].size();
  launch_attention(stream_, {.rows = at.rows,
                             .cache = model_.caches.shape(op.cache),
                             .heads = heads,
                             .reads_memory = layout.kind == CacheKind::kMemory,
                             .before = before,
                             .after = causal ? 0 : before,
                             .scale = op.scale,
                             .relative_bias = model_.vector(op.relative_bias),
                             .bias_size = static_cast<int>(bias_size) / heads,
                             .queries = view(op.queries),
                             .output = view(op.output),
                             .partials = split ? scratch_.as<float>() : nullptr});
}

void NodeLauncher::launch(const Choose& op, const Launch& at) {
  const ChooseArguments arguments{at.rows, width(op.logits), view(op.logits), view(op.output)};
  launch_choose(stream_, arguments);
  if (at.shape.chained) launch_advance(stream_, arguments);
}

}  // namespace strop::cuda

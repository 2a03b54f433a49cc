#include "quantize/layer_runner.h"

#include <algorithm>

#include "cpu/backend.h"
#include "models/token_inputs.h"
#include "quantize/calibration_text.h"

namespace strop::shrink {
namespace {

// Null unless the op reads a matrix. In a graph that is not fused yet, no op reads two.
MatrixId* matrix_of(Op& op) {
  if (auto* linear = std::get_if<Linear>(&op)) return &linear->projections.front().main.matrix;
  auto* embed = std::get_if<Embed>(&op);
  return embed != nullptr ? &embed->table : nullptr;
}

}  // namespace

LayerRunner::LayerRunner(const ModelGraph& model, Text text, std::span<const Substitute> substitutes, int threads,
                         const Poll& poll)
    : model_(model), text_(text), rows_(count_tokens(text)), graph_(model.graph), sources_(model.sources) {
  for (const Substitute& substitute : substitutes) {
    originals_.push_back(substitute.original);
    graph_.matrices.push_back(substitute.layout);
    sources_.push_back(substitute.source);
  }
  find_stages();
  backend_ = cpu::make_backend(graph_, sources_, cpu::kernels(), threads, poll);
}

void LayerRunner::find_stages() {
  writer_.assign(graph_.values.size(), -1);
  last_reader_ = writer_;
  std::vector<CacheWrite> writes(graph_.caches.size());
  stages_.emplace_back();
  int layer = -1;
  for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
    Op& op = graph_.nodes[node].op;
    for (const ValueId value : inputs_of(op)) last_reader_[value] = node;
    for (const ValueId value : outputs_of(op)) writer_[value] = node;
    if (const auto* write = std::get_if<CacheWrite>(&op)) writes[write->cache] = *write;
    // A cache holds one window at a time, so a layer that shares another's must write it again.
    if (const auto* attention = std::get_if<Attention>(&op)) {
      last_reader_[writes[attention->cache].keys] = last_reader_[writes[attention->cache].values] = node;
    }
    if (const MatrixId* matrix = matrix_of(op)) {
      const MatrixRole& role = model_.roles[*matrix];
      const auto* linear = std::get_if<Linear>(&op);
      if (linear != nullptr && (role.kind == TensorClass::kHead || (role.layer >= 0 && role.layer != layer))) {
        stages_.emplace_back();
        layer = role.layer;
      }
      stages_.back().uses.push_back({*matrix, linear != nullptr ? linear->input : kAbsent});
    }
    stages_.back().end = node + 1;
  }
}

Activations LayerRunner::start() const {
  TokenInputs inputs(model_);
  Activations state;
  for (std::size_t index = 0; index < inputs.values().size(); ++index) {
    const std::size_t width = graph_.values[inputs.values()[index]].width;
    const auto rows = std::make_shared<Buffer>(rows_ * width * sizeof(float));
    auto* next = rows->as<float>();
    for (const auto& window : text_) next = std::copy_n(inputs.fetch(window)[index], window.size() * width, next);
    state[inputs.values()[index]] = rows;
  }
  return state;
}

std::unique_ptr<Executable> LayerRunner::prepare(const ProgramRequest& request, int substitute) {
  const auto redirect = [&](MatrixId from, MatrixId to) {
    for (Node& node : graph_.nodes) {
      if (MatrixId* matrix = matrix_of(node.op); matrix != nullptr && *matrix == from) *matrix = to;
    }
  };
  const MatrixId stand_in = static_cast<MatrixId>(model_.sources.size()) + substitute;
  if (substitute != kAbsent) redirect(originals_[substitute], stand_in);
  Program program = compile(graph_, request);
  if (substitute != kAbsent) redirect(stand_in, originals_[substitute]);
  return backend_->prepare(std::move(program));
}

void LayerRunner::run(int stage, Activations& state, std::span<const ValueId> wanted, int substitute,
                      const Poll& poll) {
  const int begin = stage == 0 ? 0 : stages_[stage - 1].end;
  const int end = stages_[stage].end;
  std::erase_if(state, [&](const auto& entry) { return last_reader_[entry.first] < begin; });
  const auto is_kept = [&](ValueId value) {
    return last_reader_[value] >= end || std::ranges::count(wanted, value) != 0;
  };
  ProgramRequest request{.max_rows = Backend::kMaxRows, .output_rows = Rows::kAll, .fill = Fill::kNone};
  for (const auto& entry : state) request.inputs.push_back(entry.first);
  for (ValueId value = 0; value < std::ssize(writer_); ++value) {
    if (writer_[value] < 0 || writer_[value] >= end || !is_kept(value) || state.contains(value)) continue;
    request.outputs.push_back(value);
    state[value] = std::make_shared<Buffer>(rows_ * graph_.values[value].width * sizeof(float));
  }

  const auto executable = prepare(request, substitute);
  std::size_t row = 0;
  const auto addresses = [&](const std::vector<ValueId>& values) {
    std::vector<float*> rows(values.size());
    std::ranges::transform(values, rows.begin(),
                           [&](ValueId value) { return state[value]->as<float>() + row * graph_.values[value].width; });
    return rows;
  };
  for (const auto& window : text_) {
    for (std::size_t position = 0; position < window.size(); position += Backend::kMaxRows) {
      poll();
      const auto tokens =
          std::span(window).subspan(position, std::min<std::size_t>(Backend::kMaxRows, window.size() - position));
      executable->run({tokens,
                       static_cast<int>(position),
                       addresses(request.outputs),
                       nullptr,
                       &poll,
                       {},
                       addresses(request.inputs)});
      row += tokens.size();
    }
  }
  std::erase_if(state, [&](const auto& entry) { return !is_kept(entry.first); });
}

void LayerRunner::release(int stage) const {
  for (const Use& use : uses(stage)) {
    release_source(sources_[use.matrix], graph_.matrices[use.matrix]);
    for (std::size_t index = 0; index < originals_.size(); ++index) {
      const std::size_t stand_in = model_.sources.size() + index;
      if (originals_[index] == use.matrix) release_source(sources_[stand_in], graph_.matrices[stand_in]);
    }
  }
}

}  // namespace strop::shrink

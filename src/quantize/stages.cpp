#include "quantize/stages.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/buffer.h"
#include "models/token_inputs.h"
#include "quantize/calibration_text.h"

namespace strop::shrink {
namespace {

ModelGraph with_substitutes(ModelGraph model, const ModelGraph* substitutes) {
  if (substitutes == nullptr) return model;
  std::ranges::copy(substitutes->graph.matrices, std::back_inserter(model.graph.matrices));
  std::ranges::copy(substitutes->sources, std::back_inserter(model.sources));
  return model;
}

}  // namespace

std::shared_ptr<float> allocate_floats(std::size_t count) {
  const auto buffer = std::make_shared<Buffer>(count * sizeof(float));
  return {buffer, buffer->as<float>()};
}

Stages::Stages(const ModelGraph& model, const ModelGraph* substitutes, int threads, const Poll& poll)
    : model_(model),
      substitutes_(substitutes),
      session_(with_substitutes(model, substitutes), {}, {.threads = threads, .tuning = "none"},
               Session::Packing::kNever, poll) {
  find_stages();
}

void Stages::find_stages() {
  writer_.assign(model_.graph.values.size(), -1);
  last_reader_ = writer_;
  std::vector<CacheWrite> writes(model_.graph.caches.size());
  stages_.emplace_back();
  int layer = kAbsent;
  for (int node = 0; node < std::ssize(model_.graph.nodes); ++node) {
    const Op& op = model_.graph.nodes[node].op;
    if (std::exchange(layer, model_.graph.nodes[node].layer) != model_.graph.nodes[node].layer) stages_.emplace_back();
    for (const ValueId value : inputs_of(op)) last_reader_[value] = node;
    for (const ValueId value : outputs_of(op)) writer_[value] = node;
    if (const auto* write = std::get_if<CacheWrite>(&op)) writes[write->cache] = *write;
    // A cache holds one window at a time, so a layer that shares another's must write it again.
    if (const auto* attention = std::get_if<Attention>(&op)) {
      last_reader_[writes[attention->cache].keys] = last_reader_[writes[attention->cache].values] = node;
    }
    if (const MatrixId matrix = matrix_of(op); matrix != kAbsent) {
      const auto* linear = std::get_if<Linear>(&op);
      stages_.back().uses.push_back(linear != nullptr ? Use{matrix, linear->input, linear->routes}
                                                      : Use{matrix, kAbsent, kAbsent});
    }
    stages_.back().end = node + 1;
  }
}

Activations Stages::start(Text text) const {
  TokenInputs inputs(model_);
  Activations state;
  for (std::size_t index = 0; index < inputs.values().size(); ++index) {
    const std::size_t width = model_.graph.values[inputs.values()[index]].width;
    const auto rows = allocate_floats(count_tokens(text) * width);
    float* next = rows.get();
    for (const auto& window : text) next = std::copy_n(inputs.fetch(window)[index], window.size() * width, next);
    state[inputs.values()[index]] = rows;
  }
  return state;
}

void Stages::run(int stage, Text text, Activations& state, std::span<const ValueId> wanted, MatrixId substituted,
                 const Poll& poll) {
  const int end = stages_[stage].end;
  if (stage > 0) forget_after(stage - 1, state);
  const auto is_kept = [&](ValueId value) {
    return last_reader_[value] >= end || std::ranges::count(wanted, value) != 0;
  };
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  for (const auto& entry : state) inputs.push_back(entry.first);
  for (ValueId value = 0; value < std::ssize(writer_); ++value) {
    if (writer_[value] < 0 || writer_[value] >= end || !is_kept(value) || state.contains(value)) continue;
    outputs.push_back(value);
    state[value] = allocate_floats(count_tokens(text) * model_.graph.values[value].width);
  }

  Substitution substitution;
  if (substituted != kAbsent) substitution = {substituted, static_cast<MatrixId>(model_.sources.size()) + substituted};
  std::size_t row = 0;
  const auto addresses = [&](const std::vector<ValueId>& values) {
    std::vector<float*> rows(values.size());
    std::ranges::transform(values, rows.begin(), [&](ValueId value) {
      return const_cast<float*>(state[value].get()) + row * model_.graph.values[value].width;
    });
    return rows;
  };
  for (const auto& window : text) {
    Sequence sequence;
    for (std::size_t position = 0; position < window.size(); position += Backend::kMaxRows) {
      poll();
      const auto tokens =
          std::span(window).subspan(position, std::min<std::size_t>(Backend::kMaxRows, window.size() - position));
      const Feed feed{&sequence, tokens, static_cast<int>(tokens.size())};
      session_.run({.feeds = {&feed, 1},
                    .outputs = outputs,
                    .results = addresses(outputs),
                    .fill = Fill::kNone,
                    .inputs = inputs,
                    .supplied = addresses(inputs),
                    .substitution = substitution},
                   poll);
      row += tokens.size();
    }
  }
  std::erase_if(state, [&](const auto& entry) { return !is_kept(entry.first); });
}

void Stages::forget_after(int stage, Activations& state) const {
  std::erase_if(state, [&](const auto& entry) { return last_reader_[entry.first] < stages_[stage].end; });
}

std::vector<ValueId> Stages::untouched_by(int stage, MatrixId matrix) const {
  const int begin = stage == 0 ? 0 : stages_[stage - 1].end;
  std::set<ValueId> reached;
  std::set<ValueId> untouched;
  std::map<CacheId, std::vector<ValueId>> cached;
  for (int node = 0; node < stages_[stage].end; ++node) {
    const Op& op = model_.graph.nodes[node].op;
    std::vector<ValueId> inputs = inputs_of(op);
    if (const auto* write = std::get_if<CacheWrite>(&op)) cached[write->cache] = inputs;
    if (node < begin) continue;
    if (const auto* attention = std::get_if<Attention>(&op))
      std::ranges::copy(cached[attention->cache], std::back_inserter(inputs));
    const auto is_reached = [&](ValueId value) { return reached.contains(value); };
    if (matrix_of(op) != matrix && std::ranges::none_of(inputs, is_reached)) continue;
    std::ranges::remove_copy_if(inputs, std::inserter(untouched, untouched.end()), is_reached);
    std::ranges::copy(outputs_of(op), std::inserter(reached, reached.end()));
  }
  return {untouched.begin(), untouched.end()};
}

void Stages::release(int stage) const {
  for (const Use& use : uses(stage)) {
    release_source(model_.sources[use.matrix], model_.graph.matrices[use.matrix]);
    if (substitutes_ != nullptr)
      release_source(substitutes_->sources[use.matrix], substitutes_->graph.matrices[use.matrix]);
  }
}

}  // namespace strop::shrink

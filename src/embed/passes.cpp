#include "embed/passes.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "embed/pooling.h"
#include "generate/model_state.h"
#include "models/footprint.h"
#include "runtime/forward.h"

namespace strop {
namespace {

// Each text takes at least one page of each KV cache.
constexpr std::size_t kMostPassCacheBytes = 128U << 20;

class PooledPasses {
 public:
  PooledPasses(Model::State& state, const Poll& poll)
      : state_(state),
        model_(state.graph()),
        width_(model_.dimensions.width),
        pass_rows_(state.session.chunk_rows()),
        poll_(poll) {}

  /// As many of the first inputs as go well into one pass, and at least one.
  std::span<const PooledInput> next_group(std::span<const PooledInput> inputs) const {
    const std::size_t most_bytes = std::min(kMostPassCacheBytes, state_.session.cache_budget());
    std::size_t count = 0;
    for (std::size_t rows = 0, bytes = 0; count < inputs.size(); ++count) {
      rows += inputs[count].ids.size();
      bytes += kv_bytes(model_, static_cast<int>(inputs[count].ids.size()));
      if (count > 0 && (rows > pass_rows_ || bytes > most_bytes)) break;
    }
    return inputs.first(count);
  }

  std::vector<float> pool(std::span<const PooledInput> group) {
    std::size_t tokens = 0;
    std::size_t rows = 0;
    for (const PooledInput& input : group) {
      tokens += input.ids.size();
      rows += wanted_rows(input);
    }
    states_.reserve(rows * width_ * sizeof(float));
    const auto compute = [&] {
      if (group.size() == 1) state_.session.require_room_for(static_cast<int>(tokens));
      tokens > pass_rows_ && !model_.encoder_only ? read_in_chunks(group.front()) : read_together(group);
    };
    state_.scheduler.run_alone(tokens, compute, poll_);
    std::vector<float> pooled;
    const float* next = states_.as<float>();
    for (const PooledInput& input : group) {
      const std::span<const float> own(next, wanted_rows(input) * width_);
      // A maximum would hide NaN.
      if (!all_finite(own)) {
        fail(
            "{}: the hidden states hold NaN or infinity. The checkpoint may be damaged, or its keys may need the KV "
            "format f32",
            state_.folder.string());
      }
      append_pooled(model_, own, input.unpooled, pooled);
      next += own.size();
    }
    return pooled;
  }

 private:
  bool pools_only(Pooling pooling) const { return model_.embedder.poolings == std::vector{pooling}; }
  // In a decoder the first row sees only itself, and no model pools that.
  bool wants_first_row(const PooledInput& input) const {
    return model_.encoder_only && input.unpooled == 0 && pools_only(Pooling::kFirst);
  }
  // After the last layer's keys and values, only these are computed.
  std::size_t wanted_rows(const PooledInput& input) const {
    return wants_first_row(input) || pools_only(Pooling::kLast) ? 1 : input.ids.size() - input.unpooled;
  }

  void read_together(std::span<const PooledInput> group) {
    std::vector<Sequence> sequences(group.size());
    std::vector<Feed> feeds;
    type_rows_.clear();
    for (const PooledInput& input : group) {
      feeds.push_back({.sequence = &sequences[feeds.size()],
                       .tokens = input.ids,
                       .last_rows = static_cast<int>(wanted_rows(input)),
                       .gives_first_rows = wants_first_row(input)});
      for (const int type : input.types) append_type_row(type);
    }
    auto* result = states_.as<float>();
    Pass pass{.feeds = feeds, .outputs = {&model_.embedder.states, 1}, .results = {&result, 1}, .fill = Fill::kNone};
    const float* supplied = type_rows_.data();
    if (!type_rows_.empty()) {
      pass.inputs = {&model_.encoder_only->type_rows, 1};
      pass.supplied = {&supplied, 1};
    }
    state_.session.run(pass, poll_);
  }

  void append_type_row(int type) {
    const std::vector<float>& table = model_.graph.vectors[model_.encoder_only->type_table];
    if (type * width_ >= table.size()) {
      fail("{}: the tokenizer gives the token type {}, but type_vocab_size is {}. Use the model's own tokenizer",
           state_.folder.string(), type, table.size() / width_);
    }
    const auto row = std::span(table).subspan(type * width_, width_);
    type_rows_.insert(type_rows_.end(), row.begin(), row.end());
  }

  void read_in_chunks(const PooledInput& input) {
    const std::size_t first_wanted = input.ids.size() - wanted_rows(input);
    auto* result = states_.as<float>();
    Sequence sequence;
    for (std::size_t start = 0; start < input.ids.size(); start += pass_rows_) {
      const std::size_t end = std::min(start + pass_rows_, input.ids.size());
      const Feed feed{.sequence = &sequence,
                      .tokens = std::span(input.ids).subspan(start, end - start),
                      .last_rows = static_cast<int>(end - std::clamp(first_wanted, start, end))};
      state_.session.run({.feeds = {&feed, 1}, .outputs = {&model_.embedder.states, 1}, .results = {&result, 1}},
                         poll_);
      result += feed.last_rows * width_;
    }
  }

  Model::State& state_;
  const ModelGraph& model_;
  std::size_t width_;
  std::size_t pass_rows_;
  const Poll& poll_;
  Buffer states_;
  std::vector<float> type_rows_;
};

}  // namespace

Embeddings run_pooled(const Model& model, std::span<const PooledInput> inputs, int dimensions, const Poll& poll) {
  const ModelGraph& graph = model.state().graph();
  Embeddings result{.width = static_cast<std::size_t>(dimensions != 0 ? dimensions : graph.embedder.width)};
  result.values.reserve(inputs.size() * result.width);
  for (const PooledInput& input : inputs) result.tokens += input.ids.size();
  PooledPasses passes(model.state(), poll);
  while (!inputs.empty()) {
    const std::span<const PooledInput> group = passes.next_group(inputs);
    const std::vector<float> rows = run_head(graph, passes.pool(group), group.size(), dimensions);
    if (!all_finite(rows))
      fail("{}: the model's head gives NaN or infinity. Download it again", model.state().folder.string());
    result.values.insert(result.values.end(), rows.begin(), rows.end());
    inputs = inputs.subspan(group.size());
  }
  return result;
}

}  // namespace strop

#include "runtime/value_gatherer.h"

#include <algorithm>

#include "base/free_memory.h"

namespace strop {

ValueGatherer::ValueGatherer(Session& session, std::span<const ModelInput> inputs, std::span<const ValueId> values)
    : session_(session), model_(session.model()), inputs_(inputs), values_(values), passed_(values.size()) {
  // Asking the system takes about as long as a small model's pass.
  constexpr std::size_t kWorthAsking = 64U << 20;
  const auto floats = [&](ValueId value, const ModelInput& input) {
    return planes(value) * input.tokens.size() * columns(value, input);
  };
  std::size_t total = 0;
  std::size_t largest_pass = 0;
  for (const ModelInput& input : inputs) {
    std::size_t own = 0;
    for (const ValueId value : values) own += floats(value, input);
    total += own;
    // Only a decoder reads in chunks.
    const std::size_t chunks = model_.encoder || model_.encoder_only ? 1 : input.tokens.size() / Backend::kMaxRows;
    largest_pass = std::max(largest_pass, own / std::max<std::size_t>(chunks, 1));
  }
  if (const std::size_t bytes = sizeof(float) * (total + largest_pass); bytes > kWorthAsking)
    require_free_memory(bytes, "the taps' values", "Ask for fewer taps, or give fewer tokens at a time");
  for (const ModelInput& input : inputs) {
    ComputedValues& result = results_.emplace_back();
    for (const ValueId value : values) result.emplace_back(floats(value, input));
  }
}

std::size_t ValueGatherer::columns(ValueId value, const ModelInput& input) const {
  const Value& shape = model_.graph.values[value];
  return shape.per_key ? count_keys(model_, value, input) : shape.width;
}

std::size_t ValueGatherer::planes(ValueId value) const {
  const Value& shape = model_.graph.values[value];
  return shape.per_key ? shape.width : 1;
}

void ValueGatherer::run(std::span<const Feed> feeds, std::span<const ModelInput> fed, const Poll& poll) {
  int keys = 0;
  std::size_t rows = 0;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    rows += feeds[i].tokens.size();
    positions.push_back(feeds[i].sequence->length());
    for (const ValueId value : values_) {
      if (!model_.graph.values[value].per_key) continue;
      // An edit may open the other kind of attention, and the pass has one width for both.
      const int memory = feeds[i].memory != nullptr ? feeds[i].memory->length() : 0;
      keys = std::max(keys, keys_for(std::max(static_cast<int>(fed[i].tokens.size()), memory)));
    }
  }
  std::vector<float*> outputs;
  for (const ValueId value : values_) {
    Buffer& buffer = passed_[outputs.size()];
    buffer.reserve(sizeof(float) * rows * width_of(model_.graph, value, keys));
    outputs.push_back(buffer.as<float>());
  }
  session_.run({.feeds = feeds, .outputs = values_, .results = outputs, .fill = Fill::kNone, .keys = keys}, poll);

  for (std::size_t index = 0; index < values_.size(); ++index) {
    const std::size_t heads = planes(values_[index]);
    const std::size_t stride = width_of(model_.graph, values_[index], keys) / heads;
    const float* from = outputs[index];
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      const std::size_t count = columns(values_[index], fed[i]);
      float* to = results_[&fed[i] - inputs_.data()][index].data();
      for (std::size_t row = positions[i]; row < positions[i] + feeds[i].tokens.size(); ++row) {
        for (std::size_t head = 0; head < heads; ++head, from += stride)
          std::copy_n(from, count, to + (head * fed[i].tokens.size() + row) * count);
      }
    }
  }
}

}  // namespace strop

#include "generate/encoder_decoder.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "base/error.h"

namespace strop {

void EncoderDecoder::check(std::span<const TokenId> source) const {
  const Dimensions& d = encoder_.dimensions;
  if (source.empty()) fail("the source has no tokens; give at least one");
  if (std::ssize(source) > d.context_length) {
    fail("the source has {} tokens, but the model's encoder holds {}. Shorten it, or use translate, which splits it",
         source.size(), d.context_length);
  }
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source[i] >= 0 && source[i] < d.vocab_size) continue;
    fail("token id {} at position {} is outside the encoder's vocabulary of {}. Use the model's own tokenizer",
         source[i], i, d.vocab_size);
  }
}

TokenId EncoderDecoder::start_token() const {
  const std::optional<TokenId>& start = model().search.start;
  if (!start) {
    fail("the checkpoint names no decoder_start_token_id within its vocabulary. Add one to generation_config.json");
  }
  return *start;
}

Executable& EncoderDecoder::program(Buckets& buckets, ProgramRequest request) {
  request.max_rows = static_cast<int>(std::bit_ceil<unsigned>(request.max_rows));
  std::unique_ptr<Executable>& executable = buckets[request.max_rows];
  if (executable) return *executable;
  const auto start = std::chrono::steady_clock::now();
  Program compiled = compile(model().graph, request);
  if (request.fill == Fill::kMemory) {
    for (Node& node : compiled.nodes) node.label.insert(0, "encoder: ");
  }
  executable = backend().prepare(std::move(compiled));
  build_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return *executable;
}

int EncoderDecoder::learned_rows() const {
  if (encoder_.learned_rows == kAbsent) return 0;
  const Graph& graph = model().graph;
  return static_cast<int>(graph.vectors[encoder_.learned_rows].size()) / graph.values[encoder_.memory_values[0]].width;
}

int EncoderDecoder::memory_length(std::span<const TokenId> source) const {
  return static_cast<int>(source.size()) + learned_rows();
}

// Cross-attention knows no order, so the learned rows can follow the source's, which then keep their positions.
void EncoderDecoder::append_learned_rows(std::span<const Segment> sources) {
  const int rows = learned_rows();
  if (rows == 0) return;
  Executable& writer = program(learned_, {.max_rows = rows, .fill = Fill::kMemory, .inputs = encoder_.memory_values});
  const std::vector<const float*> inputs(encoder_.memory_values.size(),
                                         model().graph.vectors[encoder_.learned_rows].data());
  const std::vector<TokenId> unread(rows);
  for (const Segment& source : sources) {
    const Segment segment{rows, source.rows, source.sequence};
    writer.run({.tokens = unread, .profile = decoder_.profile(), .segments = {&segment, 1}, .inputs = inputs});
  }
}

void EncoderDecoder::encode(std::span<const TokenId> tokens, std::span<const Segment> segments, const Poll& poll) {
  constexpr int kSmallestBucket = 32;
  attended_.clear();
  program(encoders_, {.max_rows = std::max(static_cast<int>(tokens.size()), kSmallestBucket), .fill = Fill::kMemory})
      .run({.tokens = tokens, .profile = decoder_.profile(), .poll = &poll, .segments = segments});
  append_learned_rows(segments);
}

const float* EncoderDecoder::step(std::span<const TokenId> tokens, std::span<const Segment> segments,
                                  std::span<const ChoiceRule> rules, const Poll& poll, const Chain* chain) {
  const int rows = static_cast<int>(tokens.size());
  choices_.resize(std::max(choices_.size(), tokens.size() * Choose::kWidth));
  float* output = choices_.data();
  program(steps_, {rows, {model().choices}, Rows::kAll})
      .run({.tokens = tokens,
            .outputs = {&output, 1},
            .profile = decoder_.profile(),
            .poll = &poll,
            .segments = segments,
            .rules = rules,
            .chain = chain});
  model().files.require_unchanged();
  return output;
}

Backend& EncoderDecoder::lend_backend() {
  attended_.clear();
  return backend();
}

int EncoderDecoder::attend_to(std::span<const TokenId> source, const Poll& poll) {
  check(source);
  if (std::ranges::equal(source, attended_)) return memory_length(source);
  const Segment segment{static_cast<int>(source.size()), 0};
  encode(source, {&segment, 1}, poll);
  decoder_.attend_to_memory(memory_length(source));
  attended_.assign(source.begin(), source.end());
  return memory_length(source);
}

void EncoderDecoder::require_finite_memory(std::span<const TokenId> source, const Poll& poll) {
  const ProgramRequest unfused{.max_rows = static_cast<int>(source.size()), .fuse = false, .fill = Fill::kMemory};
  const ValueId culprit =
      backend().prepare(compile(model().graph, unfused))->find_non_finite({.tokens = source, .poll = &poll});
  if (culprit != kAbsent) decoder_.blame(culprit);
}

std::span<float> EncoderDecoder::next_logits(std::span<const TokenId> source, std::span<const TokenId> sequence,
                                             const Poll& poll) {
  attend_to(source, poll);
  try {
    return decoder_.next_logits(sequence, poll);
  } catch (const NonFiniteLogits&) {
    require_finite_memory(source, poll);
    throw;
  }
}

void EncoderDecoder::all_logits(std::span<const TokenId> source, std::span<const TokenId> sequence,
                                std::span<float> out, const Poll& poll) {
  attend_to(source, poll);
  try {
    decoder_.all_logits(sequence, out, poll);
  } catch (const NonFiniteLogits&) {
    require_finite_memory(source, poll);
    throw;
  }
}

}  // namespace strop

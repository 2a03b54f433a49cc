#include "runtime/forward.h"

#include <algorithm>
#include <deque>

#include "base/buffer.h"
#include "base/error.h"
#include "cpu/kernels.h"
#include "program/detours.h"
#include "runtime/value_gatherer.h"

namespace strop {
namespace {

constexpr std::size_t kChunk = Backend::kMaxRows;

void check_ids(std::span<const TokenId> ids, int vocab_size, std::string_view owner) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && ids[i] < vocab_size) continue;
    fail("token id {} at position {} is outside the {}'s vocabulary of {}. Use the model's own tokenizer", ids[i], i,
         owner, vocab_size);
  }
}

// Cross-attention knows no order, so the learned rows can follow the source's, which then keep their positions.
void append_learned_rows(Session& session, Sequence& memory) {
  const ModelGraph& model = session.model();
  const EncoderGraph& encoder = *model.encoder;
  if (encoder.learned_rows == kAbsent) return;
  const std::vector<float>& rows = model.graph.vectors[encoder.learned_rows];
  const std::vector<const float*> supplied(encoder.memory_values.size(), rows.data());
  const std::vector<TokenId> unread(rows.size() / model.graph.values[encoder.memory_values[0]].width);
  const Feed feed{&memory, unread};
  session.run({.feeds = {&feed, 1}, .fill = Fill::kMemory, .inputs = encoder.memory_values, .supplied = supplied});
}

void require_decoder_input(const ModelGraph& model, const ModelInput& input) {
  if (!model.encoder || !input.source.empty()) return;
  fail("this needs a decoder-only model, and {} is an encoder-decoder. Use `strop translate` or `strop bench latency`",
       model.architecture);
}

// One input's way through a stack, from its first token.
class Reading {
 public:
  Reading(Session& session, const ModelInput& input, const Poll& poll) : tokens_(input.tokens), edits_(input.edits) {
    require_decoder_input(session.model(), input);
    if (!input.source.empty()) check_source(session.model(), input.source);
    check_tokens(session.model(), tokens_);
    session.require_room_for(static_cast<int>(tokens_.size()));
    const Feed source{.sequence = &memory_, .tokens = input.source, .edits = edits_};
    if (!input.source.empty()) encode_sources(session, {&source, 1}, poll);
  }

  /// For an encoder, whose tokens have been checked.
  explicit Reading(const ModelInput& input) : tokens_(input.tokens), edits_(input.edits) {}

  std::size_t length() const { return tokens_.size(); }
  std::size_t position() const { return sequence_.length(); }
  bool is_done() const { return position() == tokens_.size(); }
  /// The next tokens, with outputs for all of them.
  Feed next(std::size_t most_rows) {
    const std::size_t rows = std::min(most_rows, tokens_.size() - position());
    return {.sequence = &sequence_,
            .tokens = tokens_.subspan(position(), rows),
            .last_rows = static_cast<int>(rows),
            .memory = memory_.length() != 0 ? &memory_ : nullptr,
            .edits = edits_};
  }

 private:
  std::span<const TokenId> tokens_;
  const BoundEdits* edits_;
  Sequence memory_;
  Sequence sequence_;
};

// `place` says where the rows from a position on go.
void read_logits(Session& session, const ModelInput& input, std::size_t most_rows,
                 const std::function<float*(std::size_t first)>& place, const LogitVisitor& visit, const Poll& poll) {
  const ModelGraph& model = session.model();
  require_logits(model);
  for (Reading reading(session, input, poll); !reading.is_done();) {
    const std::size_t first = reading.position();
    const Feed feed = reading.next(most_rows);
    float* rows = place(first);
    session.run({.feeds = {&feed, 1}, .outputs = {&model.logits, 1}, .results = {&rows, 1}}, poll);
    const std::span<const float> logits(rows, feed.tokens.size() * model.dimensions.vocab_size);
    if (!all_finite(logits))
      throw explain_non_finite(session, {input.tokens.first(reading.position()), input.source, input.edits}, poll);
    if (visit) visit(first, logits);
  }
}

// Watching every value would slow every run, so the input is run again, unfused, only once something is wrong.
ValueId first_non_finite(Session& session, const ModelInput& input, const Poll& poll) {
  const ModelGraph& model = session.model();
  ValueId culprit = kAbsent;
  if (!input.source.empty()) {
    Sequence memory;
    const Feed source{&memory, input.source};
    culprit = session.find_non_finite({.feeds = {&source, 1}, .fill = Fill::kMemory}, poll);
  }
  std::vector<float> logits(model.dimensions.vocab_size);
  float* row = logits.data();
  for (Reading reading(session, {input.tokens, input.source}, poll); culprit == kAbsent && !reading.is_done();) {
    Feed feed = reading.next(kChunk);
    feed.last_rows = 1;
    culprit = session.find_non_finite({.feeds = {&feed, 1}, .outputs = {&model.logits, 1}, .results = {&row, 1}}, poll);
  }
  return culprit;
}

}  // namespace

void check_tokens(const ModelGraph& model, std::span<const TokenId> tokens) {
  const Dimensions& d = model.dimensions;
  if (tokens.empty()) fail("there are no tokens; give at least one");
  if (std::ssize(tokens) > d.context_length)
    fail("the input has {} tokens, but the model's context holds {}. {}", tokens.size(), d.context_length,
         context_advice(model));
  check_ids(tokens, d.vocab_size, "model");
  if (const auto& encoder = model.encoder_only;
      encoder && std::ranges::count(tokens, encoder->padding.value_or(-1)) != 0)
    fail("the input holds the padding token, id {}. Leave it out: texts of any length share a batch",
         *encoder->padding);
}

void check_source(const ModelGraph& model, std::span<const TokenId> source) {
  const Dimensions& d = model.encoder->dimensions;
  if (source.empty()) fail("the source has no tokens; give at least one");
  if (std::ssize(source) > d.context_length) {
    fail("the source has {} tokens, but the model's encoder holds {}. Shorten it, or use translate, which splits it",
         source.size(), d.context_length);
  }
  check_ids(source, d.vocab_size, "encoder");
}

void encode_sources(Session& session, std::span<const Feed> sources, const Poll& poll) {
  try {
    session.run({.feeds = sources, .fill = Fill::kMemory}, poll);
    for (const Feed& source : sources) append_learned_rows(session, *source.sequence);
  } catch (...) {
    for (const Feed& source : sources) *source.sequence = {};
    throw;
  }
}

void all_logits(Session& session, const ModelInput& input, std::span<float> out, const Poll& poll) {
  check_tokens(session.model(), input.tokens);
  const std::size_t vocab_size = session.model().dimensions.vocab_size;
  if (const std::size_t rows = input.tokens.size(); out.size() != rows * vocab_size)
    fail("the logits of {} tokens take {} floats, but the output has {}", rows, rows * vocab_size, out.size());
  const auto place = [&](std::size_t first) { return out.data() + first * vocab_size; };
  read_logits(session, input, kChunk, place, {}, poll);
}

void visit_logits(Session& session, const ModelInput& input, const LogitVisitor& visit, const Poll& poll) {
  constexpr std::size_t kMostFloats = 32U << 20;
  const std::size_t vocab_size = session.model().dimensions.vocab_size;
  const std::size_t rows = std::max<std::size_t>(std::min({kMostFloats / vocab_size, kChunk, input.tokens.size()}), 1);
  const Buffer buffer(rows * vocab_size * sizeof(float));
  const auto place = [&](std::size_t /*first*/) { return buffer.as<float>(); };
  read_logits(session, input, rows, place, visit, poll);
}

void next_logits(Session& session, Sequence& sequence, std::span<const TokenId> tokens, std::span<float> out,
                 const Poll& poll) {
  const ModelGraph& model = session.model();
  const int length = static_cast<int>(tokens.size());
  require_logits(model);
  require_decoder_input(model, {tokens});
  check_tokens(model, tokens);
  session.require_room_for(length);
  sequence.truncate(std::min(shared_length(tokens, sequence.tokens()), length - 1));
  float* row = out.data();
  while (sequence.length() < length) {
    const std::span<const TokenId> rest = tokens.subspan(sequence.length());
    const std::size_t rows = std::min<std::size_t>(rest.size(), session.chunk_rows());
    const Feed feed{&sequence, rest.first(rows), rows == rest.size() ? 1 : 0};
    session.run({.feeds = {&feed, 1}, .outputs = {&model.logits, 1}, .results = {&row, 1}}, poll);
  }
  if (!all_finite(out)) throw explain_non_finite(session, {tokens}, poll);
}

int count_keys(const ModelGraph& model, ValueId value, const ModelInput& input) {
  const Graph& graph = model.graph;
  const CacheId cache = cache_read_by(detour_of(graph, value)->nodes.front().op);
  if (graph.caches[cache].kind != CacheKind::kMemory) return static_cast<int>(input.tokens.size());
  return memory_rows(model, static_cast<int>(input.source.size()));
}

ComputedValues compute_values(Session& session, Stack stack, const ModelInput& input, std::span<const ValueId> values,
                              const Poll& poll) {
  return std::move(compute_batch(session, stack, {&input, 1}, values, poll).front());
}

std::vector<ComputedValues> compute_batch(Session& session, Stack stack, std::span<const ModelInput> inputs,
                                          std::span<const ValueId> values, const Poll& poll) {
  // Each takes at least a page of every layer's KV cache.
  constexpr std::size_t kMostFeeds = 32;
  const bool is_encoder = stack == Stack::kEncoder || session.model().encoder_only;
  ValueGatherer gatherer(session, inputs, values);
  while (!inputs.empty()) {
    // Inputs that fit in a pass share one. A longer one is read alone: in chunks, or whole by an encoder.
    std::size_t count = 1;
    for (std::size_t rows = inputs[0].tokens.size(); count < std::min(inputs.size(), kMostFeeds); ++count) {
      if ((rows += inputs[count].tokens.size()) > kChunk) break;
    }
    std::deque<Reading> readings;
    for (const ModelInput& input : inputs.first(count)) {
      is_encoder ? readings.emplace_back(input) : readings.emplace_back(session, input, poll);
    }
    while (!readings.front().is_done()) {
      std::vector<Feed> feeds;
      for (Reading& reading : readings) feeds.push_back(reading.next(is_encoder ? reading.length() : kChunk));
      gatherer.run(feeds, inputs.first(count), poll);
    }
    inputs = inputs.subspan(count);
  }
  return gatherer.take_results();
}

void unembed_rows(Session& session, std::span<const float> rows, std::span<float> out, const Poll& poll) {
  const ModelGraph& model = session.model();
  const std::size_t width = model.dimensions.width;
  const std::vector<TokenId> unread(kChunk);
  for (std::size_t first = 0; first * width < rows.size(); first += kChunk) {
    const std::size_t count = std::min(kChunk, rows.size() / width - first);
    Sequence sequence;
    const Feed feed{&sequence, std::span(unread).first(count), static_cast<int>(count)};
    const float* supplied = rows.data() + first * width;
    float* logits = out.data() + first * model.dimensions.vocab_size;
    session.run({.feeds = {&feed, 1},
                 .outputs = {&model.logits, 1},
                 .results = {&logits, 1},
                 .fill = Fill::kNone,
                 .inputs = {&model.last_block, 1},
                 .supplied = {&supplied, 1}},
                poll);
  }
}

bool all_finite(std::span<const float> values) { return cpu::kernels().all_finite(values.data(), values.size()); }

NonFiniteLogits explain_non_finite(Session& session, const ModelInput& input, const Poll& poll) {
  const Graph& graph = session.model().graph;
  const ValueId culprit = first_non_finite(session, input, poll);
  if (culprit == kAbsent && input.edits != nullptr && !input.edits->all().empty())
    return NonFiniteLogits(
        "the logits hold NaN or infinity with these edits, and not without. Use smaller values, and leave each query a "
        "key");
  const bool half_cache = std::ranges::any_of(graph.caches, [](const CacheLayout& cache) {
    const auto [rope_keys, nope_keys, values] = cache.formats;
    return rope_keys == KvFormat::kF16 || nope_keys == KvFormat::kF16 || values == KvFormat::kF16;
  });
  return NonFiniteLogits(
      fmt::format("the logits hold NaN or infinity, which first appeared in {}. The checkpoint may be damaged{}",
                  graph.values[culprit == kAbsent ? session.model().logits : culprit].name,
                  half_cache ? ", or its keys may overflow f16: try the KV format f32" : "; download it again"));
}

}  // namespace strop

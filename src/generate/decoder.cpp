#include "generate/decoder.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "cpu/kernels.h"
#include "program/builder.h"
#include "program/device_row.h"
#include "weights/narrowing.h"

namespace strop {
namespace {

constexpr std::size_t kChunk = Backend::kMaxRows;

bool all_finite(std::span<const float> values) { return cpu::kernels().all_finite(values.data(), values.size()); }

// The original T5 checkpoints hold bf16 values in f32. Decoding reads every weight for each token, so half the bytes
// is nearly half the time. Decoder-only models are left alone, since this would cost them their quick start.
ModelGraph with_narrowest_floats(ModelGraph model) {
  for (std::size_t id = 0; model.encoder && id < model.sources.size(); ++id) {
    MatrixLayout& layout = model.graph.matrices[id];
    if (is_widened_bf16(model.sources[id], layout)) layout.format = WeightFormat::kBF16;
  }
  return model;
}

// For a back end that takes greedy steps by itself. No other program runs the op.
ModelGraph with_choices(ModelGraph model) {
  if (model.choices == kAbsent) model.choices = Builder(model.graph).choose("choices", model.logits);
  return model;
}

}  // namespace

std::unique_ptr<Backend> load_backend(const ModelGraph& model, const LoadOptions& options, const Poll& poll) {
  return make_backend(device_row(options.device), model.graph, model.sources, options, poll);
}

void require_memory_for(const Checkpoint& checkpoint, const LoadOptions& options) {
  const MemoryFit fit(with_narrowest_floats(describe_model(checkpoint, options)), checkpoint.folder(), options);
}

Decoder::Decoder(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll)
    : model_(with_choices(with_narrowest_floats(describe_model(checkpoint, options)))),
      memory_(model_, checkpoint.folder(), options),
      inputs_(model_, checkpoint.folder(), options, poll),
      backend_(load_backend(model_, options, poll)),
      step_{{1, {model_.logits}}},
      inner_chunk_{{kChunk, {}}},
      last_chunk_{{kChunk, {model_.logits}}},
      every_row_{{kChunk, {model_.logits}, Rows::kAll}},
      verification_{{1 + kMostDraftTokens, {model_.logits}, Rows::kAll}},
      logits_(model_.dimensions.vocab_size) {
  model_.sources.clear();
  if (!options.quick_start || model_.encoder) settle(poll);
}

void Decoder::check(std::span<const TokenId> sequence) const { check_from(sequence, 0); }

void Decoder::check_from(std::span<const TokenId> sequence, std::size_t first) const {
  const Dimensions& d = model_.dimensions;
  if (sequence.empty()) fail("there are no tokens; give at least one");
  if (sequence.size() > static_cast<std::size_t>(d.context_length)) {
    fail("the input has {} tokens, but the model's context holds {}. Shorten it", sequence.size(), d.context_length);
  }
  for (std::size_t i = first; i < sequence.size(); ++i) {
    if (sequence[i] >= 0 && sequence[i] < d.vocab_size) continue;
    fail("token id {} at position {} is outside the model's vocabulary of {}. Use the model's own tokenizer",
         sequence[i], i, d.vocab_size);
  }
}

std::unique_ptr<Executable> Decoder::prepare(ProgramRequest request) {
  request.inputs = inputs_.values();
  return backend_->prepare(compile(model_.graph, request));
}

void Decoder::settle(const Poll& poll) {
  for (LazyProgram* program : {&step_, &inner_chunk_, &last_chunk_, &every_row_, &verification_})
    program->executable.reset();
  // Before the work, which allocates first and may then be interrupted.
  memory_.note_settled();
  backend_->settle(poll);
  stage_ = Stage::kSettled;
}

void Decoder::begin_request(std::size_t length, const Poll& poll) {
  if (model_.encoder && memory_length_ == 0) {
    fail(
        "this needs a decoder-only model, and {} is an encoder-decoder. Use `strop translate` or `strop bench latency`",
        model_.architecture);
  }
  if (stage_ == Stage::kUsedOnce) settle(poll);
  memory_.require_cache(model_, static_cast<int>(length));
  if (stage_ == Stage::kFresh) stage_ = Stage::kUsedOnce;
}

void Decoder::reset() {
  cached_.clear();
  ahead_.clear();
  furthest_ = 0;
}

void Decoder::attend_to_memory(int length) {
  reset();
  memory_length_ = length;
}

Segment Decoder::segment(std::size_t first, std::size_t rows) const {
  return {.rows = static_cast<int>(rows), .position = static_cast<int>(first), .memory_length = memory_length_};
}

void Decoder::rewind(std::size_t length) {
  const auto& caches = model_.graph.caches;
  const auto overwritten = [&](const CacheLayout& cache) {
    return cache.window != 0 && furthest_ > std::max<std::size_t>(length, cache.window) + kChunk;
  };
  if (length == 0 || std::any_of(caches.begin(), caches.end(), overwritten)) return reset();
  cached_.resize(length);
  ahead_.clear();
}

void Decoder::append(LazyProgram& program, std::span<const TokenId> tokens, float* logits, const Poll& poll) {
  if (!program.executable) program.executable = prepare(program.request);
  // Counted first: an interrupted run may have written these positions in some layers.
  furthest_ = std::max(furthest_, cached_.size() + tokens.size());
  const Segment rows = segment(cached_.size(), tokens.size());
  program.executable->run({tokens, rows.position, {&logits, 1}, profile_, &poll, {&rows, 1}, inputs_.fetch(tokens)});
  model_.files.require_unchanged();
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
}

bool Decoder::extends_cache(std::span<const TokenId> sequence) const {
  return sequence.size() == cached_.size() + 1 && std::equal(cached_.begin(), cached_.end(), sequence.begin());
}

bool Decoder::needs_one_step(std::span<const TokenId> sequence) const {
  return extends_cache(sequence) && !is_ready(sequence.back());
}

bool Decoder::run_ahead(TokenId token, std::span<const TokenId> draft, const Poll& poll) {
  begin_request(cached_.size() + 1 + draft.size(), poll);
  ahead_.clear();
  std::vector<TokenId> tokens{token};
  tokens.insert(tokens.end(), draft.begin(), draft.end());
  ahead_logits_.reserve((1 + kMostDraftTokens) * logits_.size() * sizeof(float));
  append(verification_, tokens, ahead_logits_.as<float>(), poll);
  cached_.resize(cached_.size() - tokens.size());
  // Attention multiplies a later position's values by zero, so a NaN that only a wrong guess made spoils every row.
  if (!all_finite({ahead_logits_.as<float>(), tokens.size() * logits_.size()})) return false;
  ahead_ = std::move(tokens);
  ahead_used_ = 0;
  return true;
}

std::span<float> Decoder::next_logits(std::span<const TokenId> sequence, const Poll& poll) {
  if (!ahead_.empty() && extends_cache(sequence) && is_ready(sequence.back())) {
    reused_ = cached_.size();
    cached_.push_back(sequence.back());
    return {ahead_logits_.as<float>() + ahead_used_++ * logits_.size(), logits_.size()};
  }
  const auto shared = static_cast<std::size_t>(std::ranges::mismatch(sequence, cached_).in1 - sequence.begin());
  check_from(sequence, shared);
  begin_request(sequence.size(), poll);
  rewind(std::min(shared, sequence.size() - 1));
  reused_ = cached_.size();
  if (sequence.size() - reused_ > kChunk) inputs_.prefetch(sequence.subspan(reused_));
  while (sequence.size() - cached_.size() > kChunk) {
    append(inner_chunk_, sequence.subspan(cached_.size(), kChunk), nullptr, poll);
  }
  const auto rest = sequence.subspan(cached_.size());
  append(rest.size() == 1 ? step_ : last_chunk_, rest, logits_.data(), poll);
  require_finite(logits_, sequence, poll);
  return logits_;
}

void Decoder::all_logits(std::span<const TokenId> sequence, std::span<float> out, const Poll& poll) {
  check(sequence);
  const std::size_t vocab_size = logits_.size();
  if (out.size() != sequence.size() * vocab_size) {
    fail("the logits of {} tokens take {} floats, but the output has {}", sequence.size(), sequence.size() * vocab_size,
         out.size());
  }
  begin_request(sequence.size(), poll);
  reset();
  for (std::size_t first = 0; first < sequence.size(); first += kChunk) {
    const std::size_t rows = std::min(kChunk, sequence.size() - first);
    const std::span<float> logits = out.subspan(first * vocab_size, rows * vocab_size);
    append(every_row_, sequence.subspan(first, rows), logits.data(), poll);
    require_finite(logits, sequence.first(first + rows), poll);
  }
}

void Decoder::visit_logits(std::span<const TokenId> sequence, const LogitVisitor& visit, const Poll& poll) {
  constexpr std::size_t kMostFloats = 32U << 20;
  check(sequence);
  begin_request(sequence.size(), poll);
  reset();
  const std::size_t vocab_size = logits_.size();
  const std::size_t chunk = std::clamp<std::size_t>(kMostFloats / vocab_size, 1, std::min(kChunk, sequence.size()));
  const Buffer buffer(chunk * vocab_size * sizeof(float));
  for (std::size_t first = 0; first < sequence.size(); first += chunk) {
    const std::size_t rows = std::min(chunk, sequence.size() - first);
    const std::span<float> logits(buffer.as<float>(), rows * vocab_size);
    append(every_row_, sequence.subspan(first, rows), logits.data(), poll);
    require_finite(logits, sequence.first(first + rows), poll);
    visit(first, logits);
  }
}

// Watching every value would slow every run, so the sequence is run again, unfused, only once something is wrong.
void Decoder::require_finite(std::span<const float> logits, std::span<const TokenId> sequence, const Poll& poll) {
  if (all_finite(logits)) return;
  reset();
  const auto unfused = prepare({kChunk, {model_.logits}, Rows::kLast, false});
  float* output = logits_.data();
  ValueId culprit = kAbsent;
  for (std::size_t first = 0; first < sequence.size() && culprit == kAbsent; first += kChunk) {
    const auto tokens = sequence.subspan(first, std::min(kChunk, sequence.size() - first));
    const Segment rows = segment(first, tokens.size());
    culprit = unfused->find_non_finite(
        {tokens, rows.position, {&output, 1}, nullptr, &poll, {&rows, 1}, inputs_.fetch(tokens)});
  }
  blame(culprit == kAbsent ? model_.logits : culprit);
}

void Decoder::blame(ValueId culprit) const {
  const bool half_cache = std::ranges::any_of(model_.graph.caches, [](const CacheLayout& cache) {
    const auto [rope_keys, nope_keys, values] = cache.formats;
    return rope_keys == KvFormat::kF16 || nope_keys == KvFormat::kF16 || values == KvFormat::kF16;
  });
  throw NonFiniteLogits(
      fmt::format("the logits hold NaN or infinity, which first appeared in {}. The checkpoint may be damaged{}",
                  model_.graph.values[culprit].name,
                  half_cache ? ", or its keys may overflow f16: try the KV format f32" : "; download it again"));
}

}  // namespace strop

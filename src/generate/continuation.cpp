#include "generate/continuation.h"

#include <algorithm>

#include "base/error.h"
#include "generate/beams.h"
#include "generate/model_state.h"
#include "grammar/answer_shape.h"
#include "runtime/forward.h"

namespace strop {
namespace {

std::vector<TokenId> opening_of(const Model::State& model, std::span<const TokenId> prompt) {
  if (model.graph().encoder) return {start_token(model.graph())};
  if (!prompt.empty()) return {prompt.begin(), prompt.end()};
  if (model.bos_id.is_null())
    fail("the prompt is empty, and {} names no bos_token_id to start from. Give a prompt", model.folder.string());
  return {model.bos_id.integer(0, model.graph().dimensions.vocab_size - 1)};
}

// The token that follows a full context needs no position.
int room_after(const ModelGraph& model, std::span<const TokenId> opening) {
  return model.dimensions.context_length - static_cast<int>(opening.size()) + 1;
}

std::shared_ptr<const Grammar> grammar_of(const GenerateOptions& options) {
  return options.grammar || !has_shape(options) ? options.grammar : answer_grammar(options);
}

}  // namespace

std::shared_ptr<const SearchSettings> settings_for(const Model::State& model, const GenerateOptions& options,
                                                   int prompt_size) {
  auto settings = std::make_shared<SearchSettings>(model.graph().search);
  if (!settings->refusal.empty()) throw Error(settings->refusal);
  if (!model.graph().encoder) settings->stops = model.stop_ids;
  settings->stops.insert(settings->stops.end(), options.stop_ids.begin(), options.stop_ids.end());
  settings->beams = options.beams;
  settings->min_tokens =
      options.min_tokens != 0 ? options.min_tokens : std::max(settings->min_tokens, settings->min_length - prompt_size);
  settings->repetition_penalty = options.repetition_penalty.value_or(settings->repetition_penalty);
  return settings;
}

std::unique_ptr<const BoundEdits> bind_edits(const Model::State& model, std::span<const TokenId> prompt,
                                             const GenerateOptions& options) {
  if (options.edits.empty()) return nullptr;
  const std::vector<TokenId> opening = opening_of(model, prompt);
  const EditedInput input{.tokens = static_cast<int>(opening.size()),
                          .generated = std::min(options.max_tokens, room_after(model.graph(), opening)),
                          .source_tokens = static_cast<int>(prompt.size())};
  return std::make_unique<BoundEdits>(model.graph(), options.edits, input);
}

std::shared_ptr<Continuation> Continuation::make(Model::State& model, std::span<const TokenId> prompt,
                                                 const GenerateOptions& options) {
  const std::vector<TokenId> opening = opening_of(model, prompt);
  check_tokens(model.graph(), opening);
  if (!model.graph().encoder) return std::make_shared<Continuation>(model, std::vector<TokenId>(), opening, options);
  check_source(model.graph(), prompt);
  return std::make_shared<Continuation>(model, std::vector(prompt.begin(), prompt.end()), opening, options);
}

Continuation::Continuation(Model::State& model, std::vector<TokenId> source, const std::vector<TokenId>& opening,
                           const GenerateOptions& options)
    : Request(Input::kLogits, settings_for(model, options, static_cast<int>(opening.size())),
              {.source = std::move(source),
               .max_tokens = std::min(options.max_tokens, room_after(model.graph(), opening)),
               .forced_bos = model.graph().search.forced_bos,
               .grammar = grammar_of(options),
               .token_table = options.grammar || has_shape(options) ? &model.token_table() : nullptr},
              opening, model.graph().dimensions.vocab_size),
      transcript(model, opening, options.stop, own.token_table),
      vocab_size_(model.graph().dimensions.vocab_size),
      sampler_(std::in_place, options, model.graph().dimensions.vocab_size),
      // A device that chains steps knows no grammar.
      is_greedy_(takes_the_best(options) && !own.grammar),
      reason_at_limit_(own.max_tokens == options.max_tokens ? FinishReason::kLength : FinishReason::kContext) {
  reuse.scope = options.cache_scope;
  if (model.drafting.enabled) drafter.emplace(model.drafting, model.graph().dimensions, own.source, reuse.scope);
}

void Continuation::advance(float* logits) {
  const Mask& mask = lanes.front().text.mask();
  if (mask.is_complete) {
    has_ended = transcript.add({.finish_reason = FinishReason::kStop});
    return;
  }
  const TokenId picked = sampler_->pick({logits, vocab_size_}, mask.rule(), mask.allowed.get());
  accept(mask.forced.value_or(picked));
}

void Continuation::accept(TokenId id) {
  const bool is_at_limit = generated() + 1 == own.max_tokens;
  Transcript::Step step;
  if (is_stop(id)) {
    step.finish_reason = is_at_limit && settings->forced_eos ? reason_at_limit_ : FinishReason::kStop;
  } else {
    sampler_->accept(id);
    append(id);
    step.id = id;
    if (sampler_->keeps_logprobs()) step.logprobs = sampler_->logprobs(id);
    if (is_at_limit) step.finish_reason = reason_at_limit_;
    if (lanes.front().text.mask().is_complete) step.finish_reason = FinishReason::kStop;
  }
  if (drafter) {
    step.drafted_tokens = static_cast<int>(drafter->counts().drafted);
    step.accepted_tokens = static_cast<int>(drafter->counts().accepted);
  }
  has_ended = transcript.add(std::move(step));
}

}  // namespace strop

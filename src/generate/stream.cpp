#include <algorithm>

#include "base/error.h"
#include "generate/beams.h"
#include "generate/continuation.h"
#include "generate/in_order.h"
#include "generate/model_state.h"
#include "grammar/answer_shape.h"

namespace strop {
namespace {

void check_beams(const Model::State& model, const GenerateOptions& options) {
  if (options.schema || options.regex || options.grammar)
    fail("beam search takes no schema, regex or tools. Set beams to 1");
  if (!model.graph().encoder) {
    fail("beams must be 1 for a decoder-only model, found {}: only encoder-decoder models have beam search",
         options.beams);
  }
  if (!takes_the_best(options))
    fail("beam search takes no temperature, logit bias, presence or frequency penalty, or logprobs. Set beams to 1");
}

Generation read_to_end(Stream stream, const Poll& poll) {
  while (stream.next(poll)) {
  }
  return stream.result();
}

}  // namespace

struct Stream::State {
  State(std::shared_ptr<Model::State> shared_model, std::span<const TokenId> prompt, const GenerateOptions& options)
      : model(std::move(shared_model)) {
    require_logits(model->graph());
    check_options(options);
    if (options.max_tokens == 0) result.finish_reason = FinishReason::kLength;
    if (options.beams == 1) {
      auto request = Continuation::make(*model, prompt, options);
      request->set_edits(bind_edits(*model, prompt, options));
      request->is_bulk = request->runs_to_its_end = options.is_read_later;
      if (!has_ended()) continuation.emplace(model->scheduler, std::move(request));
      return;
    }
    check_beams(*model, options);
    const SearchRequest own{{prompt.begin(), prompt.end()}, options.max_tokens, model->graph().search.forced_bos};
    auto request = std::make_shared<Beams>(model->graph(), settings_for(*model, options, 1), own);
    request->set_edits(bind_edits(*model, prompt, options));
    request->is_bulk = options.is_read_later;
    searched.emplace(*model, request->lanes.front().text.tokens(), options.stop);
    if (!has_ended()) beams.emplace(model->scheduler, std::move(request));
  }

  bool has_ended() const { return result.finish_reason != FinishReason::kNone; }

  Transcript::Step await_step(const Ticket<Continuation>& request, const Poll& poll) {
    std::optional<Transcript::Step> step;
    const auto read = [&] {
      request->is_bulk = false;
      result.cached_tokens = request->cached_tokens.value_or(0);
      if (request->transcript.unread() != 0) step = request->transcript.read();
      return step || request->has_ended;
    };
    model->scheduler.run_until(read, poll);
    if (!step) std::rethrow_exception(request->failure);
    return std::move(*step);
  }

  // No token of a beam search is final before its end.
  Transcript::Step replay_search(const Ticket<Beams>& request, Transcript& transcript, const Poll& poll) const {
    if (transcript.unread() == 0) {
      const SearchResult found = request.finish(poll).result();
      const bool has_stopped = std::ranges::any_of(found.ids, [&](TokenId id) { return transcript.add({.id = id}); });
      if (!has_stopped) transcript.add({.finish_reason = found.finish_reason});
    }
    return transcript.read();
  }

  std::shared_ptr<Model::State> model;
  std::optional<Ticket<Continuation>> continuation;
  std::optional<Ticket<Beams>> beams;
  std::optional<Transcript> searched;
  Generation result;
};

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::optional<std::string> Stream::next(const Poll& poll) {
  State& state = *state_;
  if (state.has_ended()) return std::nullopt;
  if (poll) poll();
  Transcript::Step step = state.beams ? state.replay_search(*state.beams, *state.searched, poll)
                                      : state.await_step(*state.continuation, poll);
  Generation& result = state.result;
  if (step.id) result.ids.push_back(*step.id);
  if (step.logprobs) result.logprobs.push_back(std::move(*step.logprobs));
  result.text += step.text;
  result.finish_reason = step.finish_reason;
  result.drafted_tokens = step.drafted_tokens;
  result.accepted_tokens = step.accepted_tokens;
  return std::move(step.text);
}

const Generation& Stream::result() const { return state_->result; }

Stream Model::stream(std::span<const TokenId> prompt, const GenerateOptions& options) const {
  return Stream(std::make_unique<Stream::State>(state_, prompt, options));
}

Generation Model::generate(std::span<const TokenId> prompt, const GenerateOptions& options, const Poll& poll) const {
  return read_to_end(stream(prompt, options), poll);
}

std::vector<Generation> Model::generate_batch(std::span<const std::vector<TokenId>> prompts,
                                              const GenerateOptions& options, const Poll& poll) const {
  check_options(options);
  // A stream of no tokens checks its prompt and computes nothing, so a bad one is found before any work is lost.
  GenerateOptions batched = options;
  if (has_shape(options) && !options.grammar) batched.grammar = answer_grammar(options);
  GenerateOptions checking = batched;
  checking.max_tokens = checking.min_tokens = 0;
  checking.edits.clear();
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    try {
      stream(prompts[index], checking);
      bind_edits(*state_, prompts[index], options);
    } catch (const Error& error) {
      fail("prompt {} of {}: {}", index + 1, prompts.size(), error.what());
    }
  }
  batched.is_read_later = true;
  InOrder<Stream> streams(prompts.size(), [&](std::size_t index) { return stream(prompts[index], batched); });
  std::vector<Generation> results;
  while (results.size() < prompts.size()) results.push_back(read_to_end(streams.take(), poll));
  return results;
}

const char* to_string(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop:
      return "stop";
    case FinishReason::kLength:
      return "length";
    case FinishReason::kContext:
      return "context";
    case FinishReason::kNone:
      break;
  }
  return "";
}

}  // namespace strop

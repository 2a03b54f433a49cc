#include <algorithm>

#include "base/error.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "generate/stop_filter.h"
#include "text/stream_decoder.h"

namespace strop {
namespace {

std::vector<TokenId> opening_sequence(const Model::State& model, std::span<const TokenId> prompt) {
  if (!prompt.empty()) return {prompt.begin(), prompt.end()};
  if (model.bos_id.is_null()) {
    fail("the prompt is empty, and {} names no bos_token_id to start from. Give a prompt", model.folder.string());
  }
  return {model.bos_id.integer(0, model.decoder.model().dimensions.vocab_size - 1)};
}

}  // namespace

struct Stream::State {
  State(std::shared_ptr<Model::State> shared_model, std::span<const TokenId> prompt, const GenerateOptions& options)
      : model(std::move(shared_model)),
        min_tokens(options.min_tokens),
        max_tokens(options.max_tokens),
        sampler(options, dimensions().vocab_size),
        stops(options.stop),
        sequence(opening_sequence(*model, prompt)) {
    model->decoder.check(sequence);
    for (const TokenId id : sequence) sampler.remember(id);
    if (const std::optional<Tokenizer>& tokenizer = model->tokenizer) {
      text.emplace(*tokenizer, sequence);
    } else if (!options.stop.empty()) {
      fail("{}: stop strings need a tokenizer.json, and there is none", model->folder.string());
    }
    if (max_tokens == 0) result.finish_reason = FinishReason::kLength;
  }

  const Dimensions& dimensions() const { return model->decoder.model().dimensions; }
  bool ended() const { return result.finish_reason != FinishReason::kNone; }

  // The caller has the model's turn. If `poll` throws, nothing has changed and the step can be taken again.
  std::string step(const Poll& poll) {
    if (poll) poll();
    const std::span<const TokenId> banned(model->stop_ids.data(),
                                          result.ids.size() < min_tokens ? model->stop_ids.size() : 0);
    const std::span<float> logits = model->decoder.next_logits(sequence, poll);
    if (result.ids.empty()) result.cached_tokens = static_cast<int>(model->decoder.reused());
    const TokenId id = sampler.pick(logits, banned);
    std::string piece;
    if (std::ranges::find(model->stop_ids, id) != model->stop_ids.end()) {
      result.finish_reason = FinishReason::kStop;
    } else {
      piece = accept(id);
    }
    if (ended() && text) {
      piece += stops.push(text->finish());
      piece += stops.finish();
    }
    if (stops.stopped()) result.finish_reason = FinishReason::kStop;
    result.text += piece;
    return piece;
  }

  std::string accept(TokenId id) {
    sampler.accept(id);
    if (sampler.keeps_logprobs()) result.logprobs.push_back(sampler.logprobs(id));
    sequence.push_back(id);
    result.ids.push_back(id);
    if (result.ids.size() == max_tokens) {
      result.finish_reason = FinishReason::kLength;
    } else if (std::ssize(sequence) > dimensions().context_length) {
      result.finish_reason = FinishReason::kContext;
    }
    return text ? stops.push(text->push(id)) : "";
  }

  std::shared_ptr<Model::State> model;
  std::size_t min_tokens;
  std::size_t max_tokens;
  Sampler sampler;
  StopFilter stops;
  std::vector<TokenId> sequence;
  std::optional<StreamDecoder> text;
  Generation result;
};

Stream::Stream(std::unique_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::optional<std::string> Stream::next(const Poll& poll) {
  const auto turn = state_->model->take_turn(poll);
  if (state_->ended()) return std::nullopt;
  return state_->step(poll);
}

const Generation& Stream::result() const { return state_->result; }

Stream Model::stream(std::span<const TokenId> prompt, const GenerateOptions& options) const {
  return Stream(std::make_unique<Stream::State>(state_, prompt, options));
}

Generation Model::generate(std::span<const TokenId> prompt, const GenerateOptions& options, const Poll& poll) const {
  Stream::State generation(state_, prompt, options);
  // One turn for the whole generation, or two threads would evict each other's KV cache at every token.
  const auto turn = state_->take_turn(poll);
  while (!generation.ended()) generation.step(poll);
  return std::move(generation.result);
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

#include <algorithm>

#include "base/error.h"
#include "generate/greedy_chain.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "generate/source_generation.h"
#include "generate/stop_filter.h"
#include "tokenizer/codec_stream.h"
#include "tokenizer/stream_decoder.h"

namespace strop {
namespace {

std::vector<TokenId> opening_sequence(const Model::State& model, std::span<const TokenId> prompt) {
  if (model.seq2seq) return {model.seq2seq->start_token()};
  if (!prompt.empty()) return {prompt.begin(), prompt.end()};
  if (model.bos_id.is_null()) {
    fail("the prompt is empty, and {} names no bos_token_id to start from. Give a prompt", model.folder.string());
  }
  return {model.bos_id.integer(0, model.decoder.model().dimensions.vocab_size - 1)};
}

GenerateOptions with_checkpoint_settings(const Model::State& model, GenerateOptions options) {
  options.stop_ids.insert(options.stop_ids.end(), model.stop_ids.begin(), model.stop_ids.end());
  if (!options.repetition_penalty) options.repetition_penalty = model.decoder.model().search.repetition_penalty;
  return options;
}

}  // namespace

struct Stream::State {
  State(std::shared_ptr<Model::State> shared_model, std::span<const TokenId> prompt, const GenerateOptions& given)
      : model(std::move(shared_model)),
        options(with_checkpoint_settings(*model, given)),
        sampler(options, dimensions().vocab_size),
        stops(options.stop),
        sequence(opening_sequence(*model, prompt)) {
    model->decoder.check(sequence);
    for (const TokenId id : sequence) sampler.remember(id);
    if (std::optional<EncoderDecoder>& seq2seq = model->seq2seq) {
      source.emplace(*seq2seq, prompt, options);
    } else if (options.beams != 1) {
      fail("beams must be 1 for a decoder-only model, found {}: only encoder-decoder models have beam search",
           options.beams);
    }
    if (model->decoder.backend().chain_steps() != 0 && ChainedTokens::can_follow(options)) {
      chained = source ? ChainedTokens(source->settings(), source->request())
                       : ChainedTokens(options, options.stop_ids, static_cast<int>(sequence.size()),
                                       dimensions().context_length);
    }
    if (model->codec) {
      target_text.emplace(*model->codec);
    } else if (const std::optional<Tokenizer>& tokenizer = model->tokenizer) {
      text.emplace(*tokenizer, sequence);
    } else if (!options.stop.empty()) {
      fail("{}: stop strings need a tokenizer.json, and there is none", model->folder.string());
    }
    if (model->drafting.enabled && options.beams == 1)
      drafter.emplace(model->drafting, dimensions(),
                      source ? std::span(source->request().source) : std::span<const TokenId>());
    if (options.max_tokens == 0) result.finish_reason = FinishReason::kLength;
  }

  const Dimensions& dimensions() const { return model->decoder.model().dimensions; }
  bool ended() const { return result.finish_reason != FinishReason::kNone; }

  // The caller has the model's turn. If `poll` throws, nothing has changed and the step can be taken again.
  std::string step(const Poll& poll) {
    if (poll) poll();
    look_ahead(poll);
    const std::optional<TokenId> id = !source              ? continue_prompt(poll)
                                      : options.beams == 1 ? continue_target(*source, poll)
                                                           : replay_search(source->searched(poll));
    std::string piece = id ? accept(*id) : "";
    if (ended()) {
      piece += stops.push(text ? text->finish() : target_text ? target_text->finish() : "");
      piece += stops.finish();
    }
    if (stops.stopped()) result.finish_reason = FinishReason::kStop;
    result.text += piece;
    return piece;
  }

  // The first token comes with the prompt, and the second may wait for the weights to be packed.
  void look_ahead(const Poll& poll) {
    const int generated = static_cast<int>(result.ids.size());
    if (!drafter || generated < 2) return;
    drafter->look_ahead(model->decoder, sequence, options.max_tokens - generated, poll);
    result.drafted_tokens = static_cast<int>(drafter->counts().drafted);
  }

  // The first token comes with the prompt.
  std::optional<TokenId> chained_token(const Poll& poll) {
    if (!chained || result.ids.empty()) return std::nullopt;
    if (std::optional<EncoderDecoder>& seq2seq = model->seq2seq) seq2seq->attend_to(source->request().source, poll);
    return chained->next(model->decoder, sequence, poll);
  }

  TokenId pick_after_prompt(const Poll& poll) {
    const std::span<const TokenId> banned(options.stop_ids.data(),
                                          std::ssize(result.ids) < options.min_tokens ? options.stop_ids.size() : 0);
    const std::span<float> logits = model->decoder.next_logits(sequence, poll);
    if (result.ids.empty()) result.cached_tokens = static_cast<int>(model->decoder.reused());
    return sampler.pick(logits, banned);
  }

  // These three give the next token, or else set the finish reason.
  std::optional<TokenId> continue_prompt(const Poll& poll) {
    const std::optional<TokenId> known = chained_token(poll);
    const TokenId id = known ? *known : pick_after_prompt(poll);
    if (std::ranges::find(options.stop_ids, id) == options.stop_ids.end()) return id;
    result.finish_reason = FinishReason::kStop;
    return std::nullopt;
  }

  std::optional<TokenId> continue_target(SourceGeneration& from, const Poll& poll) {
    const std::optional<TokenId> known = chained_token(poll);
    const TokenId picked = known ? *known : sampler.pick(from.next_logits(sequence, poll), from.banned(sequence));
    const TokenId id = from.forced(sequence).value_or(picked);
    const SearchSettings& settings = from.settings();
    if (std::ranges::find(settings.stops, id) == settings.stops.end()) return id;
    result.finish_reason = FinishReason::kStop;
    if (settings.forced_eos && std::ssize(sequence) == dimensions().context_length)
      result.finish_reason = FinishReason::kContext;
    if (settings.forced_eos && std::ssize(sequence) == options.max_tokens) result.finish_reason = FinishReason::kLength;
    return std::nullopt;
  }

  std::optional<TokenId> replay_search(const SearchResult& found) {
    if (result.ids.size() < found.ids.size()) return found.ids[result.ids.size()];
    result.finish_reason = found.finish_reason;
    return std::nullopt;
  }

  std::string accept(TokenId id) {
    sampler.accept(id);
    if (sampler.keeps_logprobs()) result.logprobs.push_back(sampler.logprobs(id));
    sequence.push_back(id);
    result.ids.push_back(id);
    if (drafter) {
      drafter->observe(sequence);
      result.accepted_tokens = static_cast<int>(drafter->counts().accepted);
    }
    if (std::ssize(result.ids) == options.max_tokens) {
      result.finish_reason = FinishReason::kLength;
    } else if (std::ssize(sequence) > dimensions().context_length) {
      result.finish_reason = FinishReason::kContext;
    }
    return stops.push(text ? text->push(id) : target_text ? target_text->push(id) : "");
  }

  std::shared_ptr<Model::State> model;
  GenerateOptions options;
  Sampler sampler;
  StopFilter stops;
  std::vector<TokenId> sequence;  ///< the decoder's input
  std::optional<ChainedTokens> chained;
  std::optional<StreamDecoder> text;
  // For an encoder-decoder model.
  std::optional<SourceGeneration> source;
  std::optional<CodecStream> target_text;
  std::optional<Drafter> drafter;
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

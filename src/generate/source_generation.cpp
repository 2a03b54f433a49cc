#include "generate/source_generation.h"

#include <algorithm>

#include "base/error.h"

namespace strop {

SourceGeneration::SourceGeneration(EncoderDecoder& model, std::span<const TokenId> source,
                                   const GenerateOptions& options)
    : model_(model),
      settings_(model.model().search),
      request_{{source.begin(), source.end()}, options.max_tokens, settings_.forced_bos} {
  model.check(source);
  if (options.beams > 1 && (options.temperature != 0 || options.presence_penalty != 0 || options.logprobs ||
                            options.frequency_penalty != 0 || !options.logit_bias.empty())) {
    fail("beam search takes no temperature, logit bias, presence or frequency penalty, or logprobs. Set beams to 1");
  }
  settings_.beams = options.beams;
  if (options.min_tokens != 0) settings_.min_tokens = options.min_tokens;
  settings_.repetition_penalty = options.repetition_penalty.value_or(1);
  if (options.beams == 1) request_.max_tokens = std::min(options.max_tokens, model.model().dimensions.context_length);
}

std::span<float> SourceGeneration::next_logits(std::span<const TokenId> sequence, const Poll& poll) {
  return model_.next_logits(request_.source, sequence, poll);
}

std::span<const TokenId> SourceGeneration::banned(std::span<const TokenId> sequence) {
  list_banned(settings_, request_, sequence, banned_);
  return banned_;
}

std::optional<TokenId> SourceGeneration::forced(std::span<const TokenId> sequence) const {
  return forced_token(settings_, request_, sequence);
}

const SearchResult& SourceGeneration::searched(const Poll& poll) {
  if (!searched_) searched_ = search(model_, settings_, {request_}, poll).front();
  return *searched_;
}

}  // namespace strop

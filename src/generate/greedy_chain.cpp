#include "generate/greedy_chain.h"

#include <algorithm>
#include <utility>

namespace strop {

void GreedyChain::begin(int most_steps) {
  chain_.steps = most_steps;
  rows_.clear();
}

// A forced first token takes a step of its own, since the back end would feed its own choice instead. A forced last
// one is fed to nothing.
void GreedyChain::add_row(const SearchSettings& settings, const SearchRequest& request,
                          std::span<const TokenId> sequence) {
  const int left = request.max_tokens - static_cast<int>(sequence.size()) + 1;
  chain_.steps = std::min(chain_.steps, forced_token(settings, request, sequence) ? 1 : left);
  rows_.push_back({sequence, request.source});
}

const Chain& GreedyChain::plan(const SearchSettings& settings) {
  chosen_.assign(rows_.size() * chain_.steps, Chain::kNoToken);
  chain_ = {.steps = chain_.steps,
            .rows = rows_,
            .stops = settings.stops,
            .min_tokens = settings.min_tokens,
            .no_repeat_ngram = settings.no_repeat_ngram,
            .no_source_ngram = settings.no_source_ngram,
            .banned = settings.banned,
            .chosen = chosen_};
  return chain_;
}

std::span<const TokenId> GreedyChain::chosen(std::size_t row) const {
  const auto steps = std::span(chosen_).subspan(row * chain_.steps, chain_.steps);
  return {steps.begin(), std::ranges::find(steps, Chain::kNoToken)};
}

bool GreedyChain::every_row_chose() const {
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (chosen(row).empty()) return false;
  }
  return true;
}

bool ChainedTokens::can_follow(const GenerateOptions& options) {
  return options.temperature == 0 && options.beams == 1 && options.presence_penalty == 0 &&
         options.frequency_penalty == 0 && options.logit_bias.empty() && !options.logprobs;
}

// A search counts every token but the first as generated.
ChainedTokens::ChainedTokens(const GenerateOptions& options, std::span<const TokenId> stops, int prompt_tokens,
                             int context_length) {
  const auto with_prompt = [&](int tokens) {
    return std::min(tokens, context_length - prompt_tokens + 1) + prompt_tokens - 1;
  };
  settings_.stops.assign(stops.begin(), stops.end());
  settings_.repetition_penalty = options.repetition_penalty.value_or(1);
  settings_.min_tokens = with_prompt(options.min_tokens);
  request_.max_tokens = with_prompt(options.max_tokens);
}

std::optional<TokenId> ChainedTokens::next(Decoder& decoder, std::span<const TokenId> sequence, const Poll& poll) {
  if (sequence.size() - first_ < waiting_.size()) return waiting_[sequence.size() - first_];
  // The host looks up each token's per-layer embeddings.
  chain_.begin(decoder.inputs().values().empty() ? decoder.backend().chain_steps() : 1);
  chain_.add_row(settings_, request_, sequence);
  const ChoiceRule rule = choice_rule(settings_, request_, sequence, decoder.model().dimensions.vocab_size, lists_);
  decoder.run_chain(rule, chain_.plan(settings_), poll);
  first_ = sequence.size();
  waiting_.assign(chain_.chosen(0).begin(), chain_.chosen(0).end());
  return waiting_.empty() ? std::nullopt : std::optional(waiting_.front());
}

void Decoder::run_chain(const ChoiceRule& rule, const Chain& chain, const Poll& poll) {
  const std::span<const TokenId> sequence = chain.rows[0].history;
  const auto before = sequence.first(sequence.size() - 1);
  if (!std::ranges::equal(before, cached_)) return;
  if (stage_ != Stage::kSettled) settle(poll);
  rewind(before.size());
  if (cached_.size() != before.size()) return;
  if (!chained_) chained_ = prepare({1, {model_.choices}});
  const std::span<const TokenId> token = sequence.last(1);
  furthest_ = std::max(furthest_, cached_.size() + chain.steps);
  const Segment row = segment(cached_.size(), 1);
  chained_->run({token, row.position, {}, profile_, &poll, {&row, 1}, inputs_.fetch(token), {&rule, 1}, &chain});
  // Each step that chose a token has cached its input.
  TokenId input = token[0];
  for (const TokenId id : chain.chosen) {
    if (id != Chain::kNoToken) cached_.push_back(std::exchange(input, id));
  }
}

}  // namespace strop

#include "generate/constraints.h"

#include <algorithm>

#include "generate/grammar_constraint.h"
#include "grammar/token_table.h"

namespace strop {
namespace {

// A rule that the tokens alone decide.
template <class Rule>
class Stateless final : public Constraint {
 public:
  explicit Stateless(Rule rule) : rule_(std::move(rule)) {}
  void mask(std::span<const TokenId> tokens, Mask& mask) const override { rule_(tokens, mask); }
  std::unique_ptr<Constraint> clone() const override { return std::make_unique<Stateless>(*this); }

 private:
  Rule rule_;
};

class RepetitionPenalty final : public Constraint {
 public:
  RepetitionPenalty(double penalty, std::span<const TokenId> prompt)
      : penalty_(penalty), seen_(prompt.begin(), prompt.end()) {
    std::ranges::sort(seen_);
    seen_.erase(std::unique(seen_.begin(), seen_.end()), seen_.end());
  }

  void mask(std::span<const TokenId> /*tokens*/, Mask& mask) const override {
    mask.penalized = seen_;
    mask.penalty = penalty_;
  }
  void accept(TokenId id) override {
    const auto place = std::ranges::lower_bound(seen_, id);
    if (place == seen_.end() || *place != id) seen_.insert(place, id);
  }
  std::unique_ptr<Constraint> clone() const override { return std::make_unique<RepetitionPenalty>(*this); }

 private:
  double penalty_;
  std::vector<TokenId> seen_;  ///< sorted
};

// Bans the last token of `words` if the text ends in the others.
void ban_completion(std::span<const TokenId> words, std::span<const TokenId> tokens, Mask& mask) {
  const std::size_t prefix = words.size() - 1;
  if (prefix <= tokens.size() && std::ranges::equal(words.first(prefix), tokens.last(prefix)))
    mask.banned.push_back(words.back());
}

void ban_ngrams(std::span<const TokenId> text, std::size_t size, std::span<const TokenId> tokens, Mask& mask) {
  for (std::size_t first = 0; first + size <= text.size(); ++first)
    ban_completion(text.subspan(first, size), tokens, mask);
}

std::vector<std::unique_ptr<Constraint>> constraints_of(std::span<const TokenId> prompt, const SearchSettings& settings,
                                                        const SearchRequest& request) {
  using Tokens = std::span<const TokenId>;
  std::vector<std::unique_ptr<Constraint>> all;
  const auto add_if = [&]<class Rule>(bool applies, Rule rule) {
    if (applies) all.push_back(std::make_unique<Stateless<Rule>>(std::move(rule)));
  };
  const std::ptrdiff_t start = std::ssize(prompt);
  if (settings.repetition_penalty != 1)
    all.push_back(std::make_unique<RepetitionPenalty>(settings.repetition_penalty, prompt));
  add_if(settings.no_repeat_ngram != 0,
         [&settings](Tokens tokens, Mask& mask) { ban_ngrams(tokens, settings.no_repeat_ngram, tokens, mask); });
  // transformers takes a decoder-only model's prompt for its source.
  add_if(settings.no_source_ngram != 0, [&settings, &request, start](Tokens tokens, Mask& mask) {
    ban_ngrams(request.source.empty() ? tokens.first(start) : request.source, settings.no_source_ngram, tokens, mask);
  });
  add_if(!settings.banned.empty(), [&settings](Tokens tokens, Mask& mask) {
    for (const std::vector<TokenId>& words : settings.banned) ban_completion(words, tokens, mask);
  });
  add_if(settings.min_tokens > 0, [&settings, start](Tokens tokens, Mask& mask) {
    if (std::ssize(tokens) - start < settings.min_tokens)
      mask.banned.insert(mask.banned.end(), settings.stops.begin(), settings.stops.end());
  });
  const bool forces_bos = request.forced_bos && start == 1 && !request.grammar;
  add_if(!settings.banned_first.empty(), [&settings, first = start + (forces_bos ? 1 : 0)](Tokens tokens, Mask& mask) {
    if (std::ssize(tokens) == first)
      mask.banned.insert(mask.banned.end(), settings.banned_first.begin(), settings.banned_first.end());
  });
  add_if(forces_bos, [&request](Tokens tokens, Mask& mask) {
    if (tokens.size() == 1) mask.forced = request.forced_bos;
  });
  add_if(settings.forced_eos.has_value(),
         [&settings, last = start + request.max_tokens - 1](Tokens tokens, Mask& mask) {
           if (std::ssize(tokens) == last) mask.forced = settings.forced_eos;
         });
  if (request.grammar) all.push_back(grammar_constraint(request.grammar, *request.token_table, settings.stops));
  return all;
}

}  // namespace

ConstrainedTokens::ConstrainedTokens(std::vector<TokenId> prompt, const SearchSettings& settings,
                                     const SearchRequest& request, int vocab_size)
    : tokens_(std::move(prompt)), constraints_(constraints_of(tokens_, settings, request)), vocab_size_(vocab_size) {
  update_mask();
}

ConstrainedTokens::ConstrainedTokens(const ConstrainedTokens& other)
    : tokens_(other.tokens_), vocab_size_(other.vocab_size_), mask_(other.mask_) {
  for (const auto& constraint : other.constraints_) constraints_.push_back(constraint->clone());
}

void ConstrainedTokens::append(TokenId id) {
  tokens_.push_back(id);
  for (const auto& constraint : constraints_) constraint->accept(id);
  update_mask();
}

void ConstrainedTokens::update_mask() {
  mask_.banned.clear();
  mask_.forced.reset();
  for (const auto& constraint : constraints_) constraint->mask(tokens_, mask_);
  // A source may have a larger vocabulary, and a config may name a stop token outside it.
  std::erase_if(mask_.banned, [&](TokenId id) { return id < 0 || id >= vocab_size_; });
  if (!mask_.allowed || mask_.banned.empty()) return;
  // Where the bans leave a grammar no way to go on, they give way.
  TokenSet left = *mask_.allowed;
  for (const TokenId id : mask_.banned) left.erase(id);
  if (left.is_empty()) mask_.banned.clear();
}

}  // namespace strop

#pragma once

#include <map>
#include <random>
#include <span>
#include <vector>

#include "program/choice_rule.h"
#include "strop/model.h"

namespace strop {

class TokenSet;

/// Throws Error for an option outside its range.
void check_options(const GenerateOptions& options);

/// Whether the options leave the next token to the constraints alone: the best one that those allow.
bool takes_the_best(const GenerateOptions& options);

std::uint64_t fresh_seed();

/// Chooses tokens as transformers' logits processors do, in their order: the rule's penalty and bans, temperature,
/// top-k, top-p, min-p. OpenAI's bias and penalties come just before the temperature. Each step takes time linear in
/// the vocabulary.
class Sampler {
 public:
  struct Candidate {
    TokenId id;
    float weight;
  };

  Sampler(const GenerateOptions& options, int vocab_size);

  /// Makes a generated token subject to the presence and frequency penalties.
  void accept(TokenId id);
  /// Overwrites `logits`, which must be finite. Tokens outside `allowed` count as banned.
  TokenId pick(std::span<float> logits, const ChoiceRule& rule = {}, const TokenSet* allowed = nullptr);
  /// What pick() draws from at a temperature above 0: by id, with weights in proportion to probability.
  std::span<const Candidate> candidates(std::span<float> logits, const ChoiceRule& rule = {},
                                        const TokenSet* allowed = nullptr);

  bool keeps_logprobs() const { return options_.logprobs.has_value(); }
  /// For the logits that the last pick() was given.
  StepLogprobs logprobs(TokenId chosen);

 private:
  void adjust(std::span<float> logits, const ChoiceRule& rule, const TokenSet* allowed) const;
  void keep_top_k(std::span<float> logits);
  void keep_top_p();

  GenerateOptions options_;
  std::mt19937_64 random_;  ///< the standard fixes this engine's output, but no distribution's
  std::map<TokenId, int> times_generated_;
  std::vector<float> unchanged_logits_;
  std::vector<Candidate> kept_;
  std::vector<Candidate> scratch_;
};

}  // namespace strop

#pragma once

#include <span>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

/// What a Choose op does to one row of logits, in this order.
struct ChoiceRule {
  bool log_softmax = false;
  std::span<const TokenId> penalized;  ///< distinct
  double penalty = 1;                  ///< divides a positive score and multiplies a negative one
  std::span<const TokenId> banned;
  bool renormalize = false;  ///< a second log-softmax
  int count = 1;             ///< of candidates
};

/// Applies the penalty and the bans on the host. The penalty is for scores that lie `shift` below the logits.
void penalize_and_ban(const ChoiceRule& rule, std::span<float> logits, double shift = 0);

/// Greedy steps that a back end takes by itself. Each row is a segment, and the token that it chooses is its next
/// input. The first step follows the run's rules. A later one has the same penalty, on all of the row's tokens so far,
/// and the bans below.
struct Chain {
  static constexpr TokenId kNoToken = -1;
  struct Row {
    std::span<const TokenId> history;  ///< ends in the row's token
    std::span<const TokenId> source;
  };

  int steps = 1;
  std::span<const Row> rows;
  std::span<const TokenId> stops;                ///< a row ends with one of these
  int min_tokens = 0;                            ///< they are banned while the history is no longer than this
  int no_repeat_ngram = 0;                       ///< n-grams of the history may not appear again; 0 for no ban
  int no_source_ngram = 0;                       ///< likewise of the source
  std::span<const std::vector<TokenId>> banned;  ///< the last token of each is banned after the others
  /// Receives [rows][steps] tokens, and kNoToken from where a row has ended or has no finite score.
  std::span<TokenId> chosen;

  /// After the run: a row's tokens, up to where it ended.
  std::span<const TokenId> chosen_by(std::size_t row) const;
};

}  // namespace strop

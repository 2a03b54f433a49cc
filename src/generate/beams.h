#pragma once

#include <span>
#include <vector>

#include "generate/constraints.h"
#include "program/backend.h"
#include "strop/model.h"

namespace strop {

struct SearchResult {
  std::vector<TokenId> ids;  ///< without the start and stop tokens
  FinishReason finish_reason = FinishReason::kLength;
  std::vector<std::vector<TokenId>> runners_up;  ///< the other hypotheses that reached a stop token, best first
};

/// The search for one source's output, step for step as transformers' beam search. One beam is a greedy search.
class Beams {
 public:
  struct Beam {
    std::vector<TokenId> tokens;  ///< from the start token; the caches hold all but the last
    float score;
    int sequence;  ///< whose caches those are
  };

  /// Uses `settings.beams` of the back end's sequences, from `first_sequence` on.
  Beams(const SearchSettings& settings, const SearchRequest& request, TokenId start, int first_sequence);

  /// Empty once the search has ended.
  std::span<const Beam> running() const { return running_; }
  /// How many candidates each beam has to offer.
  int candidates() const;
  /// Takes the output of a Choose op for the running beams.
  void advance(const float* choices, Backend& backend);
  SearchResult result() const;

 private:
  struct Continuation {
    float score;
    std::size_t parent;
    TokenId id;
  };
  struct Finished {
    float score;
    SearchResult result;
  };

  std::vector<Continuation> best_continuations(const float* choices) const;
  bool is_stop(TokenId id) const;
  float penalized(float score, int length) const;
  void finish(const Continuation& last);
  bool may_improve(float best_running) const;
  void branch(std::span<const Continuation> kept, Backend& backend);

  const SearchSettings& settings_;
  const SearchRequest& request_;
  int first_sequence_;
  int steps_ = 0;
  std::vector<Beam> running_;
  std::vector<Finished> finished_;  ///< best first
};

}  // namespace strop

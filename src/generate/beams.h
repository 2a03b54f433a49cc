#pragma once

#include <span>
#include <vector>

#include "generate/request.h"

namespace strop {

struct SearchResult {
  std::vector<TokenId> ids;  ///< without the start and stop tokens
  FinishReason finish_reason = FinishReason::kLength;
  std::vector<std::vector<TokenId>> runners_up;  ///< the other hypotheses that reached a stop token, best first
};

/// The search for one source's output, step for step as transformers' beam search. Each beam is a lane, and one beam
/// is a greedy search.
class Beams final : public Request {
 public:
  /// Throws Error for a source or a forced token that the model cannot take.
  Beams(const ModelGraph& model, std::shared_ptr<const SearchSettings> shared_settings, const SearchRequest& request);

  void advance(float* choices) override;
  ChoiceRule rule(const Mask& mask) const override;
  bool is_greedy() const override { return settings->beams == 1; }
  void advance_by(TokenId id) override;

  /// Once it has ended.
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

  int candidates() const;
  std::vector<Continuation> best_continuations(const float* choices) const;
  std::vector<TokenId> output_of(std::size_t lane) const;
  float penalized(float score, int length) const;
  void finish(const Continuation& last);
  bool may_improve(float best_running) const;
  void branch(std::span<const Continuation> kept);

  bool is_bound_by_context_;
  int steps_ = 0;
  std::vector<Finished> finished_;  ///< best first
};

/// The decoder's first input. Throws Error if the checkpoint names none.
TokenId start_token(const ModelGraph& model);

}  // namespace strop

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "generate/draft_model.h"
#include "generate/ngram_lookup.h"
#include "models/model_graph.h"

namespace strop {

struct DraftCounts {
  std::int64_t drafted = 0;
  std::int64_t accepted = 0;
};

/// How a loaded model drafts.
struct Drafting {
  bool enabled = false;
  std::optional<DraftModel> model;  ///< guesses where lookup has nothing to offer
  DraftCounts totals;               ///< since loading
};

/// Follows `draft` and `draft_weights`.
Drafting load_drafting(const Model::State& target, const LoadOptions& options, const Poll& poll);

/// Decides what to draft for one sequence. It reads no clock, so the same request takes the same passes every time.
class Drafter {
 public:
  static constexpr int kMostTokens = kUndoRows - 1;

  /// `target` is the decoder's, and `source` an encoder-decoder's. The arguments must outlive this object.
  Drafter(Drafting& drafting, const Dimensions& target, std::span<const TokenId> source,
          const std::string& cache_scope = {});

  /// The tokens that are worth verifying after `sequence`, often none. `tokens_left` may still be generated.
  std::span<const TokenId> propose(std::span<const TokenId> sequence, int tokens_left, const Poll& poll);
  /// Says that a pass has computed the last proposal. If it is not `usable`, none of its tokens is accepted.
  void verified(bool usable);
  /// Call it whenever `sequence` has grown by one token.
  void observe(std::span<const TokenId> sequence);

  const DraftCounts& counts() const { return counts_; }

 private:
  std::vector<TokenId> ask_model(std::span<const TokenId> sequence, int most, const Poll& poll);

  Drafting& drafting_;
  const Dimensions& target_;
  std::optional<Guesser> guesser_;
  NgramLookup lookup_;
  std::vector<TokenId> proposal_;
  std::span<const TokenId> awaited_;  ///< the verified end of the proposal, which the sequence has yet to confirm
  bool from_model_ = false;
  DraftCounts counts_;

  // Unlike lookup, a draft model cannot be judged without running it, so it keeps an account, in steps of the target.
  double credit_;
  bool paused_ = false;
  int unread_ = 0;  ///< tokens since it last ran
  double model_chance_ = 0.6;
};

}  // namespace strop

#include "generate/drafter.h"

#include <algorithm>

#include "base/error.h"
#include "program/device_row.h"

namespace strop {
namespace {

// What one more row costs a pass, in steps. An accepted token saves a step, so this is also the chance that a guess
// needs. It is on the high side: a guess that only breaks even is better left out.
constexpr double kRowCost = 0.35;

// A draft model that always misses wastes its opening credit, and then its allowance for each token.
constexpr double kOpeningCredit = 2;
constexpr double kAllowance = 0.01;
constexpr double kMostCredit = 8;

}  // namespace

Drafting load_drafting(const Model::State& target, const LoadOptions& options, const Poll& poll) {
  const bool automatic = options.draft == "auto" || options.draft.empty();
  const bool names_model = !automatic && options.draft != "lookup" && options.draft != "none";
  if (!names_model && options.draft_weights != "exact") {
    fail("the draft weights {} need a draft model. Name one as the draft, or leave them out", options.draft_weights);
  }
  if (options.draft == "none") return {};
  if (!device_row(options.device).is_batch_invariant) {
    if (automatic) return {};
    fail("drafting needs the device cpu, where verifying cannot change the output. Use that, or the draft none");
  }
  Drafting drafting{.enabled = true};
  if (names_model) drafting.model.emplace(target, options, poll);
  return drafting;
}

Drafter::Drafter(Drafting& drafting, const Dimensions& target, std::span<const TokenId> source,
                 const std::string& cache_scope)
    : drafting_(drafting), target_(target), lookup_(source), credit_(kOpeningCredit) {
  if (drafting.model) guesser_.emplace(*drafting.model, source, cache_scope);
}

std::vector<TokenId> Drafter::ask_model(std::span<const TokenId> sequence, int most, const Poll& poll) {
  const DraftModel& model = *drafting_.model;
  const double token_cost = kRowCost + model.step_cost();
  paused_ = paused_ || credit_ < token_cost;
  if (paused_) {
    // Another try also pays for reading what was generated meanwhile.
    const double reading = unread_ * kRowCost * model.step_cost();
    if (credit_ < token_cost + reading) return {};
    credit_ -= reading;
    paused_ = false;
  }
  int count = 1;
  for (double chance = model_chance_; count < most && (count + 1) * token_cost <= credit_; ++count) {
    chance *= model_chance_;
    if (chance <= token_cost) break;
  }
  std::vector<TokenId> tokens = guesser_->guess(sequence, count, poll);
  credit_ -= count * token_cost;
  unread_ = 0;
  return tokens;
}

std::span<const TokenId> Drafter::propose(std::span<const TokenId> sequence, int tokens_left, const Poll& poll) {
  // The pass yields a token more than it is given, and each guess takes a position.
  const int room = target_.context_length - static_cast<int>(sequence.size());
  const int most = std::min({kMostTokens, tokens_left - 1, room});
  awaited_ = {};
  proposal_ = lookup_.guess(sequence, most, kRowCost);
  // A source may have a larger vocabulary.
  proposal_.erase(std::ranges::find_if(proposal_, [&](TokenId id) { return id >= target_.vocab_size; }),
                  proposal_.end());
  from_model_ = proposal_.empty() && most > 0 && drafting_.model;
  if (from_model_) proposal_ = ask_model(sequence, most, poll);
  return proposal_;
}

void Drafter::verified(bool usable) {
  if (usable) awaited_ = proposal_;
  counts_.drafted += std::ssize(proposal_);
  drafting_.totals.drafted += std::ssize(proposal_);
}

void Drafter::observe(std::span<const TokenId> sequence) {
  constexpr double kLearningRate = 0.1;
  lookup_.advance(sequence);
  ++unread_;
  credit_ = std::min(credit_ + kAllowance, kMostCredit);
  if (awaited_.empty()) return;
  const int right = awaited_.front() == sequence.back() ? 1 : 0;
  awaited_ = awaited_.subspan(right != 0 ? 1 : awaited_.size());
  counts_.accepted += right;
  drafting_.totals.accepted += right;
  if (!from_model_) return;
  credit_ += right;
  model_chance_ += kLearningRate * (right - model_chance_);
}

}  // namespace strop

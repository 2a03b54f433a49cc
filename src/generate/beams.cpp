#include "generate/beams.h"

#include <algorithm>
#include <cmath>

namespace strop {

Beams::Beams(const SearchSettings& settings, const SearchRequest& request, TokenId start, int first_sequence)
    : settings_(settings), request_(request), first_sequence_(first_sequence), running_{{{start}, 0, first_sequence}} {}

// Enough that the beams can go on even if each offers every stop token.
int Beams::candidates() const {
  if (settings_.beams == 1) return 1;
  const int each = std::max(2, 1 + static_cast<int>(settings_.stops.size()));
  return static_cast<int>(std::min<std::int64_t>(std::int64_t{each} * settings_.beams, Choose::kMostCandidates));
}

std::vector<Beams::Continuation> Beams::best_continuations(const float* choices) const {
  const int count = candidates();
  std::vector<Continuation> all;
  for (std::size_t parent = 0; parent < running_.size(); ++parent) {
    const Beam& beam = running_[parent];
    if (const std::optional<TokenId> forced = forced_token(settings_, request_, beam.tokens)) {
      all.push_back({beam.score, parent, *forced});
      continue;
    }
    const float* pair = choices + parent * Choose::kWidth;
    for (int i = 0; i < count && std::isfinite(pair[0]); ++i, pair += 2) {
      all.push_back({beam.score + pair[0], parent, static_cast<TokenId>(pair[1])});
    }
  }
  std::ranges::stable_sort(all, std::greater{}, &Continuation::score);
  all.resize(std::min<std::size_t>(all.size(), count));
  return all;
}

bool Beams::is_stop(TokenId id) const { return std::ranges::find(settings_.stops, id) != settings_.stops.end(); }

float Beams::penalized(float score, int length) const {
  return score / static_cast<float>(std::pow(length, settings_.length_penalty));
}

void Beams::finish(const Continuation& last) {
  const std::vector<TokenId>& tokens = running_[last.parent].tokens;
  Finished entry{penalized(last.score, steps_), {{tokens.begin() + 1, tokens.end()}}};
  if (!is_stop(last.id)) {
    entry.result.ids.push_back(last.id);
  } else if (steps_ < request_.max_tokens || !settings_.forced_eos) {
    entry.result.finish_reason = FinishReason::kStop;
  }
  const auto place = std::ranges::upper_bound(finished_, entry.score, std::greater{}, &Finished::score);
  finished_.insert(place, std::move(entry));
  if (std::ssize(finished_) > settings_.beams) finished_.pop_back();
}

bool Beams::may_improve(float best_running) const {
  if (std::ssize(finished_) < settings_.beams) return true;
  if (settings_.early_stopping == EarlyStopping::kAtOnce) return false;
  const bool longest = settings_.early_stopping == EarlyStopping::kIfUnableToImprove && settings_.length_penalty > 0;
  return penalized(best_running, longest ? request_.max_tokens : steps_) > finished_.back().score;
}

// A beam's first child takes over its caches. The others get copies, in sequences that no surviving beam has.
void Beams::branch(std::span<const Continuation> kept, Backend& backend) {
  std::vector<bool> taken(settings_.beams);
  for (const Continuation& child : kept) taken[running_[child.parent].sequence - first_sequence_] = true;
  std::vector<bool> has_heir(running_.size());
  std::vector<Beam> next;
  for (const Continuation& child : kept) {
    Beam& beam = next.emplace_back(running_[child.parent]);
    beam.tokens.push_back(child.id);
    beam.score = child.score;
    if (has_heir[child.parent]) {
      const auto spare = std::find(taken.begin(), taken.end(), false);
      *spare = true;
      beam.sequence = first_sequence_ + static_cast<int>(spare - taken.begin());
      backend.copy_sequence(running_[child.parent].sequence, beam.sequence, steps_);
    }
    has_heir[child.parent] = true;
  }
  running_ = std::move(next);
}

void Beams::advance(const float* choices, Backend& backend) {
  const std::vector<Continuation> best = best_continuations(choices);
  // With every token banned, the output ends where it is.
  if (best.empty() && finished_.empty()) {
    finished_.push_back({0, {{running_[0].tokens.begin() + 1, running_[0].tokens.end()}}});
  }
  ++steps_;
  std::vector<Continuation> kept;
  for (int rank = 0; rank < std::ssize(best); ++rank) {
    if (is_stop(best[rank].id) || steps_ == request_.max_tokens) {
      if (rank < settings_.beams) finish(best[rank]);
    } else if (std::ssize(kept) < settings_.beams) {
      kept.push_back(best[rank]);
    }
  }
  if (!kept.empty() && !may_improve(kept[0].score)) kept.clear();
  branch(kept, backend);
}

SearchResult Beams::result() const {
  SearchResult best = finished_.front().result;
  for (const Finished& other : std::span(finished_).subspan(1)) {
    if (other.result.finish_reason == FinishReason::kStop) best.runners_up.push_back(other.result.ids);
  }
  return best;
}

}  // namespace strop

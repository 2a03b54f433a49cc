#include "generate/beams.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "runtime/forward.h"

namespace strop {
namespace {

SearchRequest within_context(const ModelGraph& model, SearchRequest request) {
  check_source(model, request.source);
  // The tokenizer names the target language, and the decoder looks that token up.
  if (const int size = model.dimensions.vocab_size; request.forced_bos.value_or(0) >= size) {
    fail("the target language's token id {} is outside the decoder's vocabulary of {}. Use the model's own tokenizer",
         request.forced_bos.value_or(0), size);
  }
  request.max_tokens = std::min(request.max_tokens, model.dimensions.context_length);
  return request;
}

}  // namespace

TokenId start_token(const ModelGraph& model) {
  if (!model.search.start)
    fail("the checkpoint names no decoder_start_token_id within its vocabulary. Add one to generation_config.json");
  return *model.search.start;
}

Beams::Beams(const ModelGraph& model, std::shared_ptr<const SearchSettings> shared_settings,
             const SearchRequest& request)
    : Request(Input::kCandidates, std::move(shared_settings), within_context(model, request), {start_token(model)},
              model.dimensions.vocab_size),
      is_bound_by_context_(request.max_tokens > own.max_tokens) {}

ChoiceRule Beams::rule(const Mask& mask) const {
  ChoiceRule rule = mask.rule();
  rule.penalty = static_cast<float>(rule.penalty);  // as transformers' scores have it
  rule.log_softmax = settings->beams > 1;
  rule.renormalize = settings->beams > 1 && settings->renormalize;
  rule.count = candidates();
  return rule;
}

// Enough that the beams can go on even if each offers every stop token.
int Beams::candidates() const {
  if (settings->beams == 1) return 1;
  const int each = std::max(2, 1 + static_cast<int>(settings->stops.size()));
  return static_cast<int>(std::min<std::int64_t>(std::int64_t{each} * settings->beams, Choose::kMostCandidates));
}

std::vector<Beams::Continuation> Beams::best_continuations(const float* choices) const {
  const int count = candidates();
  std::vector<Continuation> all;
  for (std::size_t parent = 0; parent < lanes.size(); ++parent) {
    const Lane& beam = lanes[parent];
    if (const std::optional<TokenId> forced = beam.text.mask().forced) {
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

std::vector<TokenId> Beams::output_of(std::size_t lane) const {
  const std::span<const TokenId> tokens = lanes[lane].text.tokens();
  return {tokens.begin() + 1, tokens.end()};
}

float Beams::penalized(float score, int length) const {
  return score / static_cast<float>(std::pow(length, settings->length_penalty));
}

void Beams::finish(const Continuation& last) {
  Finished entry{penalized(last.score, steps_), {output_of(last.parent)}};
  if (!is_stop(last.id)) {
    entry.result.ids.push_back(last.id);
  } else if (steps_ < own.max_tokens || !settings->forced_eos) {
    entry.result.finish_reason = FinishReason::kStop;
  }
  const auto place = std::ranges::upper_bound(finished_, entry.score, std::greater{}, &Finished::score);
  finished_.insert(place, std::move(entry));
  if (std::ssize(finished_) > settings->beams) finished_.pop_back();
}

bool Beams::may_improve(float best_running) const {
  if (std::ssize(finished_) < settings->beams) return true;
  if (settings->early_stopping == EarlyStopping::kAtOnce) return false;
  const bool longest = settings->early_stopping == EarlyStopping::kIfUnableToImprove && settings->length_penalty > 0;
  return penalized(best_running, longest ? own.max_tokens : steps_) > finished_.back().score;
}

// A beam's last child takes its place. The others get forks, which share its pages until they write.
void Beams::branch(std::span<const Continuation> kept) {
  if (settings->beams == 1) return append(kept.front().id);
  std::vector<Lane> next;
  for (auto child = kept.begin(); child != kept.end(); ++child) {
    Lane& parent = lanes[child->parent];
    const bool is_last = std::ranges::find(child + 1, kept.end(), child->parent, &Continuation::parent) == kept.end();
    Lane& lane = next.emplace_back(is_last ? std::move(parent) : Lane{parent.text, parent.sequence.fork()});
    lane.text.append(child->id);
    lane.score = child->score;
  }
  lanes = std::move(next);
}

void Beams::advance_by(TokenId id) {
  float choice[] = {0, static_cast<float>(id)};
  advance(choice);
}

void Beams::advance(float* choices) {
  const std::vector<Continuation> best = best_continuations(choices);
  // With every token banned, the output ends where it is.
  if (best.empty() && finished_.empty()) {
    finished_.push_back({0, {output_of(0)}});
  }
  ++steps_;
  std::vector<Continuation> kept;
  for (int rank = 0; rank < std::ssize(best); ++rank) {
    if (is_stop(best[rank].id) || steps_ == own.max_tokens) {
      if (rank < settings->beams) finish(best[rank]);
    } else if (std::ssize(kept) < settings->beams) {
      kept.push_back(best[rank]);
    }
  }
  has_ended = kept.empty() || !may_improve(kept[0].score);
  if (!has_ended) branch(kept);
}

SearchResult Beams::result() const {
  SearchResult best = finished_.front().result;
  for (const Finished& other : std::span(finished_).subspan(1)) {
    if (other.result.finish_reason == FinishReason::kStop) best.runners_up.push_back(other.result.ids);
  }
  if (best.finish_reason == FinishReason::kLength && is_bound_by_context_) best.finish_reason = FinishReason::kContext;
  return best;
}

}  // namespace strop

#include "generate/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "generate/greedy_chain.h"
#include "models/footprint.h"

namespace strop {
namespace {

// A step's matmuls are at full speed with this many rows.
constexpr std::size_t kStepRows = 48;
constexpr std::size_t kEncoderRows = 256;

std::size_t lanes_for(const ModelGraph& model, int beams) {
  constexpr std::size_t kCacheBytes = 512U << 20;
  constexpr int kTypicalPositions = 128;
  const std::size_t rows = std::min(kStepRows, kCacheBytes / kv_bytes(model, kTypicalPositions));
  return std::max<std::size_t>(rows / beams, 1);
}

// A lane holds one request at a time, in as many of the back end's sequences as there are beams. The first of them
// has the request's memory.
class Batch {
 public:
  Batch(EncoderDecoder& model, const SearchSettings& settings, std::span<const SearchRequest> requests,
        const Poll& poll, Drafting* drafting)
      : model_(model),
        settings_(settings),
        requests_(requests),
        poll_(poll),
        drafting_(drafting != nullptr && drafting->enabled && settings.beams == 1 ? drafting : nullptr),
        waiting_(requests.size()),
        lanes_(std::min(requests.size(), lanes_for(model.model(), settings.beams))),
        lists_(lanes_.size() * settings.beams + Decoder::kMostDraftTokens),
        results_(requests.size()) {
    std::iota(waiting_.rbegin(), waiting_.rend(), 0);
    std::ranges::stable_sort(waiting_, {}, [&](std::size_t index) { return requests[index].source.size(); });
  }

  std::vector<SearchResult> run() && {
    while (busy_ > 0 || !waiting_.empty()) {
      // Sources wait for a few free lanes, so that one pass over the encoder's weights serves them all.
      if (8 * (lanes_.size() - busy_) >= lanes_.size()) admit();
      // Several requests share each pass over the weights already.
      if (drafting_ != nullptr && busy_ == 1 && waiting_.empty()) {
        finish_with_drafts(*drafting_);
      } else {
        step();
      }
    }
    return std::move(results_);
  }

 private:
  struct Lane {
    std::size_t request = 0;
    std::optional<Beams> beams;
  };

  int first_sequence(const Lane& lane) const { return static_cast<int>(&lane - lanes_.data()) * settings_.beams; }

  void admit() {
    tokens_.clear();
    segments_.clear();
    for (Lane& lane : lanes_) {
      if (lane.beams || waiting_.empty()) continue;
      lane.request = waiting_.back();
      waiting_.pop_back();
      ++busy_;
      const SearchRequest& request = requests_[lane.request];
      lane.beams.emplace(settings_, request, model_.start_token(), first_sequence(lane));
      if (tokens_.size() + request.source.size() > kEncoderRows) encode();
      tokens_.insert(tokens_.end(), request.source.begin(), request.source.end());
      segments_.push_back({static_cast<int>(request.source.size()), 0, first_sequence(lane)});
    }
    encode();
  }

  void encode() {
    if (!tokens_.empty()) model_.encode(tokens_, segments_, poll_);
    tokens_.clear();
    segments_.clear();
  }

  ChoiceRule rule_for(const SearchRequest& request, const Beams& beams, std::span<const TokenId> sequence) {
    ChoiceRule rule =
        choice_rule(settings_, request, sequence, model_.model().dimensions.vocab_size, lists_[rules_.size()]);
    rule.count = beams.candidates();
    return rule;
  }

  void step() {
    tokens_.clear();
    segments_.clear();
    rules_.clear();
    for (const Lane& lane : lanes_) {
      if (!lane.beams) continue;
      const SearchRequest& request = requests_[lane.request];
      for (const Beams::Beam& beam : lane.beams->running()) {
        tokens_.push_back(beam.tokens.back());
        segments_.push_back({1, static_cast<int>(beam.tokens.size()) - 1, beam.sequence, first_sequence(lane),
                             model_.memory_length(request.source)});
        rules_.push_back(rule_for(request, *lane.beams, beam.tokens));
      }
    }
    if (step_in_chain()) return;
    const float* choices = model_.step(tokens_, segments_, rules_, poll_);
    for (Lane& lane : lanes_) {
      if (!lane.beams) continue;
      const float* first = choices;
      for (const Beams::Beam& beam : lane.beams->running()) {
        if (std::isnan(*choices)) explain_non_finite(requests_[lane.request], beam);
        choices += Choose::kWidth;
      }
      lane.beams->advance(first, model_.backend());
      if (lane.beams->running().empty()) retire(lane);
    }
  }

  // The choices after a greedy lane's last token and after each token of `draft`. Null if any is not finite.
  const float* verify(const Lane& lane, const Beams& beams, std::span<const TokenId> draft) {
    const SearchRequest& request = requests_[lane.request];
    const Beams::Beam& beam = beams.running().front();
    const std::size_t length = beam.tokens.size();
    tokens_ = beam.tokens;
    tokens_.insert(tokens_.end(), draft.begin(), draft.end());
    rules_.clear();
    for (std::size_t end = length; end <= tokens_.size(); ++end)
      rules_.push_back(rule_for(request, beams, std::span(tokens_).first(end)));
    const Segment rows{static_cast<int>(rules_.size()), static_cast<int>(length) - 1, beam.sequence,
                       first_sequence(lane), model_.memory_length(request.source)};
    const float* choices = model_.step(std::span(tokens_).last(rules_.size()), {&rows, 1}, rules_, poll_);
    for (std::size_t row = 0; row < rules_.size(); ++row) {
      if (std::isnan(choices[row * Choose::kWidth])) return nullptr;
    }
    return choices;
  }

  void finish_with_drafts(Drafting& drafting) {
    Lane& lane = *std::ranges::find_if(lanes_, [](const Lane& any) { return any.beams.has_value(); });
    const SearchRequest& request = requests_[lane.request];
    Beams& beams = *lane.beams;
    const auto sequence = [&] { return std::span(beams.running().front().tokens); };
    Drafter drafter(drafting, model_.model().dimensions, request.source);
    while (true) {
      const int tokens_left = request.max_tokens + 1 - static_cast<int>(sequence().size());
      std::span<const TokenId> draft = drafter.propose(sequence(), tokens_left, poll_);
      const float* choices = verify(lane, beams, draft);
      drafter.verified(choices != nullptr);
      if (choices == nullptr) {
        draft = {};
        choices = verify(lane, beams, draft);
      }
      if (choices == nullptr) explain_non_finite(request, beams.running().front());
      for (std::size_t row = 0; row == 0 || (row <= draft.size() && draft[row - 1] == sequence().back()); ++row) {
        beams.advance(choices + row * Choose::kWidth, model_.backend());
        if (beams.running().empty()) return retire(lane);
        drafter.observe(sequence());
      }
    }
  }

  void retire(Lane& lane) {
    results_[lane.request] = lane.beams->result();
    lane.beams.reset();
    --busy_;
  }

  // False if the step is still to be taken, as it is when a row has no finite score.
  bool step_in_chain() {
    if (settings_.beams != 1 || model_.backend().chain_steps() == 0) return false;
    chain_.begin(model_.backend().chain_steps());
    for (const Lane& lane : lanes_) {
      if (lane.beams) chain_.add_row(settings_, requests_[lane.request], lane.beams->running().front().tokens);
    }
    model_.step(tokens_, segments_, rules_, poll_, &chain_.plan(settings_));
    if (!chain_.every_row_chose()) return false;
    std::size_t row = 0;
    for (Lane& lane : lanes_) {
      if (!lane.beams) continue;
      for (const TokenId id : chain_.chosen(row++)) {
        const float choice[] = {0, static_cast<float>(id)};
        lane.beams->advance(choice, model_.backend());
      }
      if (lane.beams->running().empty()) retire(lane);
    }
    return true;
  }

  // Alone, the beam gives the same logits, and an Error that names where they went wrong.
  [[noreturn]] void explain_non_finite(const SearchRequest& request, const Beams::Beam& beam) {
    model_.next_logits(request.source, beam.tokens, poll_);
    fail("the logits hold NaN or infinity. The checkpoint may be damaged; download it again");
  }

  EncoderDecoder& model_;
  const SearchSettings& settings_;
  std::span<const SearchRequest> requests_;
  const Poll& poll_;
  Drafting* drafting_;                ///< null if nothing is drafted
  std::vector<std::size_t> waiting_;  ///< the next request is the last
  std::vector<Lane> lanes_;
  std::size_t busy_ = 0;
  std::vector<TokenId> tokens_;
  std::vector<Segment> segments_;
  std::vector<ChoiceRule> rules_;
  std::vector<RuleLists> lists_;  ///< by row
  GreedyChain chain_;
  std::vector<SearchResult> results_;
};

}  // namespace

std::vector<SearchResult> search(EncoderDecoder& model, const SearchSettings& settings,
                                 std::vector<SearchRequest> requests, const Poll& poll, Drafting* drafting) {
  const int context = model.model().dimensions.context_length;
  std::vector<bool> bound_by_context;
  for (SearchRequest& request : requests) {
    model.check(request.source);
    // The tokenizer names the target language, and the decoder looks that token up.
    if (const int size = model.model().dimensions.vocab_size; request.forced_bos.value_or(0) >= size) {
      fail("the target language's token id {} is outside the decoder's vocabulary of {}. Use the model's own tokenizer",
           request.forced_bos.value_or(0), size);
    }
    bound_by_context.push_back(request.max_tokens > context);
    request.max_tokens = std::min(request.max_tokens, context);
  }
  std::vector<SearchResult> results = Batch(model, settings, requests, poll, drafting).run();
  for (std::size_t i = 0; i < results.size(); ++i) {
    FinishReason& reason = results[i].finish_reason;
    if (reason == FinishReason::kLength && bound_by_context[i]) reason = FinishReason::kContext;
  }
  return results;
}

}  // namespace strop

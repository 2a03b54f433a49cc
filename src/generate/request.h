#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "generate/constraints.h"
#include "generate/drafter.h"
#include "runtime/edits.h"
#include "runtime/prefix_cache.h"

namespace strop {

/// One text that a request is writing. Only a beam search has several.
struct Lane {
  ConstrainedTokens text;
  Sequence sequence;  ///< a beginning of the text; the scheduler feeds it the rest
  float score = 0;

  std::span<const TokenId> unread() const { return text.tokens().subspan(sequence.length()); }
};

/// Work for the Scheduler: lanes, their constraints, and in a subclass the way that tokens are chosen.
///
/// Once it is submitted, the members here belong to whichever thread takes a pass. The virtual functions are called
/// under the scheduler's lock, so its owner may read what they write in the condition of Scheduler::run_until.
class Request {
 public:
  /// What advance() takes: the logits, or the best tokens as the device's Choose op gives them.
  enum class Input { kLogits, kCandidates };

  Request(Input takes, std::shared_ptr<const SearchSettings> shared_settings, SearchRequest own_settings,
          std::vector<TokenId> prompt, int vocab_size);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  virtual ~Request() = default;

  /// Takes a row for each lane, which it may overwrite, and appends a token to each or ends the request.
  virtual void advance(float* rows) = 0;
  /// What the Choose op does for a lane with this mask.
  virtual ChoiceRule rule(const Mask& mask) const { return mask.rule(); }
  /// Whether the next token is always the best that the mask allows, so that a device may choose it by itself.
  virtual bool is_greedy() const { return false; }
  /// Takes a token that was chosen so.
  virtual void advance_by(TokenId /*id*/) {}
  /// A paused request keeps its place, but takes no part in a pass.
  virtual bool is_paused() const { return false; }
  /// Called once, when no further pass will serve it.
  virtual void retire() {}

  int generated() const { return lanes.front().text.size() - prompt_size; }
  bool is_stop(TokenId id) const;
  /// Before it is submitted, and after its scope is set. Null stands for none.
  void set_edits(std::unique_ptr<const BoundEdits> edits);
  const BoundEdits* edits() const { return edits_.get(); }
  bool has_function() const { return edits_ && edits_->has_function(); }

  const Input input;
  const std::shared_ptr<const SearchSettings> settings;
  const SearchRequest own;
  const int prompt_size;
  std::vector<Lane> lanes;
  Sequence memory;  ///< the encoded source
  ReuseRule reuse;
  std::set<int> snapshot_lengths;  ///< where a recurrent model keeps its state for later requests
  std::optional<Drafter> drafter;
  bool is_bulk = false;  ///< part of a batch that nobody is waiting for yet, so others are admitted first

  std::optional<int> cached_tokens;  ///< of the prompt, when it was first admitted
  bool takes_plain_step = false;     ///< its last draft or chain met a score that was not finite
  bool has_ended = false;
  bool is_cancelled = false;
  std::exception_ptr failure;

 protected:
  /// For a request with one lane.
  void append(TokenId id);

 private:
  std::unique_ptr<const BoundEdits> edits_;
};

}  // namespace strop

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "formats/checkpoint.h"
#include "models/model_graph.h"
#include "models/token_inputs.h"
#include "program/backend.h"
#include "runtime/memory_fit.h"
#include "strop/model.h"

namespace strop {

/// Puts a model on the device that the options name. The model must outlive the back end.
std::unique_ptr<Backend> load_backend(const ModelGraph& model, const LoadOptions& options, const Poll& poll);

/// Throws the ModelTooLarge that a Decoder would, for a caller that has long work to do before it makes one.
void require_memory_for(const Checkpoint& checkpoint, const LoadOptions& options);

class NonFiniteLogits : public Error {
 public:
  using Error::Error;
};

/// A model on a back end, and its decoder with the KV cache of one sequence. Not thread-safe.
/// The checkpoint is not needed once the constructor returns, but the file of per-layer embeddings stays open.
class Decoder {
 public:
  Decoder(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll = {});
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const ModelGraph& model() const { return model_; }
  TokenInputs& inputs() { return inputs_; }
  int threads() const { return backend_->threads(); }

  /// Throws Error for an empty sequence, an id outside the vocabulary or a sequence past the context.
  void check(std::span<const TokenId> sequence) const;
  /// The logits that follow the whole `sequence`. What it shares with the cached sequence is not computed again.
  /// The caller may edit them; they last until the next call.
  std::span<float> next_logits(std::span<const TokenId> sequence, const Poll& poll = {});
  /// How many tokens the last next_logits() took from the cache.
  std::size_t reused() const { return reused_; }
  /// Writes the logits after each token of `sequence`.
  void all_logits(std::span<const TokenId> sequence, std::span<float> out, const Poll& poll = {});
  /// Hands over the same logits a few rows at a time, in bounded memory. `first` is the first row's position.
  using LogitVisitor = std::function<void(std::size_t first, std::span<const float> logits)>;
  void visit_logits(std::span<const TokenId> sequence, const LogitVisitor& visit, const Poll& poll = {});
  /// Forgets the cached sequence.
  void reset();

  // For Drafter.
  static constexpr int kMostDraftTokens = 11;
  /// Whether the cache holds just what precedes the last token of `sequence`, and that token's logits are not ready.
  bool needs_one_step(std::span<const TokenId> sequence) const;
  /// Computes that `token` and a `draft` after it in one pass. next_logits() then has the answer at hand for as long as
  /// the sequence follows the draft. False, with no answers, if a logit was not finite.
  bool run_ahead(TokenId token, std::span<const TokenId> draft, const Poll& poll);

  // For EncoderDecoder.
  Backend& backend() { return *backend_; }
  /// Starts a new sequence, which attends to this many positions of sequence 0's memory caches.
  void attend_to_memory(int length);
  /// Throws NonFiniteLogits.
  [[noreturn]] void blame(ValueId culprit) const;

  /// For ChainedTokens, beside which it is defined. Chooses nothing unless just the row's last token is not cached.
  void run_chain(const ChoiceRule& rule, const Chain& chain, const Poll& poll);

  /// Adds the time of each op to `profile` from now on; null stops it.
  void set_profile(Profile* profile) { profile_ = profile; }
  Profile* profile() const { return profile_; }

 private:
  /// A program that is prepared when it is first used.
  struct LazyProgram {
    ProgramRequest request;
    std::unique_ptr<Executable> executable;
  };

  std::unique_ptr<Executable> prepare(ProgramRequest request);
  void settle(const Poll& poll);
  void begin_request(std::size_t length, const Poll& poll);
  void check_from(std::span<const TokenId> sequence, std::size_t first) const;
  Segment segment(std::size_t first, std::size_t rows) const;
  void rewind(std::size_t length);
  bool extends_cache(std::span<const TokenId> sequence) const;
  bool is_ready(TokenId token) const { return ahead_used_ < ahead_.size() && ahead_[ahead_used_] == token; }
  void append(LazyProgram& program, std::span<const TokenId> tokens, float* logits, const Poll& poll);
  void require_finite(std::span<const float> logits, std::span<const TokenId> sequence, const Poll& poll);

  ModelGraph model_;
  MemoryFit memory_;
  TokenInputs inputs_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Executable> chained_;  ///< prepared on first use, once settled
  LazyProgram step_;
  LazyProgram inner_chunk_;
  LazyProgram last_chunk_;
  LazyProgram every_row_;
  LazyProgram verification_;
  std::vector<TokenId> cached_;
  /// The tokens of the last run_ahead(). Each joins `cached_` when its logits are handed out.
  std::vector<TokenId> ahead_;
  std::size_t ahead_used_ = 0;
  Buffer ahead_logits_;
  std::size_t furthest_ = 0;  ///< positions written since the cache was last empty
  std::size_t reused_ = 0;
  int memory_length_ = 0;
  std::vector<float> logits_;
  enum class Stage { kFresh, kUsedOnce, kSettled } stage_ = Stage::kFresh;
  Profile* profile_ = nullptr;
};

}  // namespace strop

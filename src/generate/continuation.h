#pragma once

#include "generate/request.h"
#include "generate/sampler.h"
#include "generate/transcript.h"

namespace strop {

/// The checkpoint's settings, with the caller's options laid over them.
std::shared_ptr<const SearchSettings> settings_for(const Model::State& model, const GenerateOptions& options,
                                                   int prompt_size);

/// The options' edits, checked against this prompt, or null if there are none.
std::unique_ptr<const BoundEdits> bind_edits(const Model::State& model, std::span<const TokenId> prompt,
                                             const GenerateOptions& options);

/// A request for one text, greedy or sampled, whose tokens are chosen from the logits.
class Continuation final : public Request {
 public:
  /// `prompt` is an encoder-decoder's source. Throws Error for a prompt or options that the model cannot take.
  static std::shared_ptr<Continuation> make(Model::State& model, std::span<const TokenId> prompt,
                                            const GenerateOptions& options);
  Continuation(Model::State& model, std::vector<TokenId> source, const std::vector<TokenId>& opening,
               const GenerateOptions& options);

  void advance(float* logits) override;
  bool is_greedy() const override { return is_greedy_; }
  void advance_by(TokenId id) override { accept(lanes.front().text.mask().forced.value_or(id)); }
  bool is_paused() const override { return !runs_to_its_end && transcript.unread() >= kMostUnread; }
  void retire() override { sampler_.reset(); }

  Transcript transcript;
  bool runs_to_its_end = false;

 private:
  /// A stream that nobody reads stops costing the others a row after so many tokens.
  static constexpr std::size_t kMostUnread = 32;

  void accept(TokenId id);

  std::size_t vocab_size_;
  std::optional<Sampler> sampler_;  ///< its buffers are as large as the vocabulary, so it goes when it is done
  bool is_greedy_;
  FinishReason reason_at_limit_;
};

}  // namespace strop

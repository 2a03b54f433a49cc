#pragma once

#include <optional>
#include <vector>

#include "generate/constraints.h"
#include "generate/decoder.h"

namespace strop {

/// Asks a back end for several greedy steps at once, as far as it can apply the search's rules by itself.
class GreedyChain {
 public:
  /// Forgets the rows.
  void begin(int most_steps);
  /// `sequence` is the decoder's input so far.
  void add_row(const SearchSettings& settings, const SearchRequest& request, std::span<const TokenId> sequence);
  /// For RunArguments::chain.
  const Chain& plan(const SearchSettings& settings);
  /// After the run. They end early at a stop token, or before a step that had no finite score.
  std::span<const TokenId> chosen(std::size_t row) const;
  bool every_row_chose() const;

 private:
  Chain chain_;
  std::vector<Chain::Row> rows_;
  std::vector<TokenId> chosen_;
};

/// One generation's tokens, taken in chains and handed out one by one.
class ChainedTokens {
 public:
  /// Whether the options make the next token the best one that a Chain's rules allow.
  static bool can_follow(const GenerateOptions& options);

  ChainedTokens(SearchSettings settings, SearchRequest request)
      : settings_(std::move(settings)), request_(std::move(request)) {}
  /// For a decoder-only model.
  ChainedTokens(const GenerateOptions& options, std::span<const TokenId> stops, int prompt_tokens, int context_length);

  /// The token after `sequence`, which has grown by the last one given. Nothing if the caller has to compute the
  /// logits: the decoder holds another sequence, or they are not finite.
  std::optional<TokenId> next(Decoder& decoder, std::span<const TokenId> sequence, const Poll& poll);

 private:
  SearchSettings settings_;
  SearchRequest request_;
  GreedyChain chain_;
  RuleLists lists_;
  std::size_t first_ = 0;  ///< the length of the sequence that `waiting_` continues
  std::vector<TokenId> waiting_;
};

}  // namespace strop

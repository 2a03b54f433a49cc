#pragma once

#include <optional>
#include <span>
#include <vector>

#include "generate/search.h"

namespace strop {

/// What Model::generate and Model::stream need to know about one source of an encoder-decoder model. The checkpoint's
/// generation settings apply unless the options set their own, as in transformers.
class SourceGeneration {
 public:
  SourceGeneration(EncoderDecoder& model, std::span<const TokenId> source, const GenerateOptions& options);

  const SearchSettings& settings() const { return settings_; }
  const SearchRequest& request() const { return request_; }
  // In these, `sequence` is the decoder's input so far.
  std::span<float> next_logits(std::span<const TokenId> sequence, const Poll& poll);
  std::span<const TokenId> banned(std::span<const TokenId> sequence);
  std::optional<TokenId> forced(std::span<const TokenId> sequence) const;
  /// The whole output of a beam search, which runs on the first call.
  const SearchResult& searched(const Poll& poll);

 private:
  EncoderDecoder& model_;
  SearchSettings settings_;
  SearchRequest request_;
  std::vector<TokenId> banned_;
  std::optional<SearchResult> searched_;
};

}  // namespace strop

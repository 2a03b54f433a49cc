#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "strop/tokenizer.h"

namespace strop {

/// The ModernBERT translator's vocab.json: its decoder knows only some of a SentencePiece model's pieces.
class CompactVocabulary {
 public:
  explicit CompactVocabulary(const std::filesystem::path& path);

  /// The SentencePiece ids of those tokens that are printed.
  std::vector<int> pieces(std::span<const TokenId> ids) const;
  /// One more than the largest SentencePiece id.
  int piece_limit() const;
  int size() const { return static_cast<int>(pieces_.size()); }

  /// The runs of byte tokens with which a kana would begin. The model was trained to be decoded without them.
  std::vector<std::vector<TokenId>> kana_beginnings() const;

 private:
  std::vector<int> pieces_;           // by token; negative where there is none
  std::vector<TokenId> byte_tokens_;  // by byte; likewise
};

}  // namespace strop

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/pacer.h"
#include "tokenizer/trie.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace strop {

/// A SentencePiece model file. Copies share state; all calls are thread-safe.
class SentencePiece {
 public:
  explicit SentencePiece(const std::filesystem::path& path);

  int size() const;
  /// The id must be below size(). Every piece is UTF-8.
  const std::string& piece(int id) const;
  float score(int id) const;
  /// A marker such as </s>, which stands for no text.
  bool is_control(int id) const;
  /// The precompiled normalisation rules; empty if there are none.
  const std::string& charsmap() const { return charsmap_; }

  /// Text outside the vocabulary stands for itself.
  std::vector<std::string> split(std::string_view text, Pacer& pacer) const;
  /// The ids must be below size().
  std::string decode(const std::vector<int>& ids) const;

 private:
  void index_unigram();
  bool is_scored(int id) const;
  std::vector<std::string> split_by_library(std::string_view text) const;
  std::vector<std::string> with_ties_settled(std::vector<std::string> pieces, Pacer& pacer) const;

  std::string path_;
  std::string charsmap_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
  std::shared_ptr<const Trie> unigram_;  // its scored pieces; null for another type of model
  float unknown_score_ = 0;
};

}  // namespace strop

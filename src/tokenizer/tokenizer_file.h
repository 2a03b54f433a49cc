#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/json.h"
#include "tokenizer/charsmap.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/vocabulary.h"

namespace strop {

/// The contents of tokenizer.json. Its two long lists are kept out of the JSON tree, where they would take ten times
/// the memory.
struct TokenizerFile {
  /// The whole document, with model.vocab and model.merges emptied.
  Json config;
  Vocabulary vocabulary;
  /// By id, if the vocabulary is a list of [spelling, score].
  std::vector<double> scores;
  /// The left and right part of each merge in turn.
  StringList merges;
  /// If set, this cuts text into the vocabulary's pieces.
  std::optional<SentencePiece> sentencepiece;
  /// If set, these rules of a SentencePiece model come before the config's normalizer.
  std::optional<Charsmap> charsmap;
};

TokenizerFile read_tokenizer_file(const std::filesystem::path& path);

}  // namespace strop

#pragma once

#include <filesystem>

#include "strop/tokenizer.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/decoder.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/post_processor.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/word_model.h"

namespace strop {

/// The parts of a tokenizer. They refer to each other, so it is never copied.
struct Tokenizer::Pipeline {
  explicit Pipeline(const std::filesystem::path& path);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// What keeps a caller's text from becoming control tokens.
  struct Guard {
    const ControlTokens& control;
    const MixedText& origins;  ///< of the text's bytes; empty if none is given
  };
  std::vector<TokenId> encode(std::string_view text, const Guard& guard, bool add_special_tokens,
                              const Poll& poll) const;
  /// Leaves out ids that have no token.
  TextDecoder::Tokens spellings(std::span<const TokenId> ids, bool skip_special_tokens) const;

  std::string folder;
  TokenizerSettings settings;
  TokenizerFile file;
  Json steps;
  WordModel model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added_tokens;
  int vocab_size;
  SpecialFrame frame;
  TextDecoder decoder;
};

}  // namespace strop

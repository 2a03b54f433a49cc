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

  /// Leaves out ids that have no token.
  TextDecoder::Tokens spellings(std::span<const TokenId> ids, bool skip_special_tokens) const;

  std::string folder;
  TokenizerFile file;
  WordModel model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added_tokens;
  int vocab_size;
  SpecialFrame frame;
  TextDecoder decoder;
};

}  // namespace strop

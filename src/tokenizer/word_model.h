#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tokenizer/control_tokens.h"
#include "tokenizer/pacer.h"
#include "tokenizer/tokenizer_file.h"

namespace strop {

/// The model section of tokenizer.json: appends the ids of one non-empty word. It joins no characters into a token of
/// `banned`, although the vocabulary may hold such tokens among its pieces.
using WordModel =
    std::function<void(std::string_view word, const ControlTokens& banned, Pacer& pacer, std::vector<TokenId>& ids)>;

// The result refers to the file's vocabulary and scores, but no longer to its merges.
WordModel read_bpe(const TokenizerFile& file);
WordModel read_unigram(const TokenizerFile& file);
WordModel read_wordpiece(const TokenizerFile& file);

}  // namespace strop

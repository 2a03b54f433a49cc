#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer_file.h"

namespace strop {

/// The model section of tokenizer.json: appends the ids of one non-empty word.
using WordModel = std::function<void(std::string_view word, std::vector<TokenId>& ids)>;

// The result refers to the file's vocabulary and scores, but no longer to its merges.
WordModel read_bpe(const TokenizerFile& file);
WordModel read_unigram(const TokenizerFile& file);

}  // namespace strop

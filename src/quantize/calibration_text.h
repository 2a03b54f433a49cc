#pragma once

#include <string>
#include <vector>

#include "base/progress.h"
#include "models/model_graph.h"
#include "text/document.h"

namespace strop::shrink {

/// Sequences of tokens, each read from position 0.
using Windows = std::vector<std::vector<TokenId>>;

std::size_t count_tokens(std::span<const std::vector<TokenId>> windows);

/// Windows spread evenly over a text file, of `tokens` tokens in all unless the file has fewer.
Windows windows_of_file(const Checkpoint& checkpoint, const Dimensions& model, const std::string& path,
                        const TextForm& form, int tokens, const Progress& progress);

/// Windows that the model samples itself at q4, each from a random first token. The seed is fixed.
Windows generate_windows(const Checkpoint& checkpoint, int tokens, int threads, const Progress& progress);

}  // namespace strop::shrink

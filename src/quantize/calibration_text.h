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

/// Windows that `reader`, a packed copy of the checkpoint, writes by sampling. Each continues one of some varied
/// openings, or a random token if there is no tokenizer. The same reader always writes the same.
Windows generate_windows(const Checkpoint& checkpoint, const ModelGraph& reader, int tokens, int threads,
                         const Progress& progress);

}  // namespace strop::shrink

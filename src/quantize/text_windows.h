#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "strop/tokenizer.h"
#include "text/document.h"

namespace strop {

/// The start of a text file as windows for a model to predict: it reads all of a window but the last token, and is
/// scored on all but the first. It reads at most `context` tokens at a time, and `tokens` in all. Each document starts
/// a window, and each window starts with what the tokenizer puts before a text. Throws Error if there is none.
/// `model` is a folder with a tokenizer.
std::vector<std::vector<TokenId>> read_windows(const std::filesystem::path& model, int vocab_size,
                                               const std::string& path, const TextForm& form, int context, int tokens);

}  // namespace strop

#pragma once

#include <filesystem>
#include <optional>

#include "tokenizer/tokenizer_file.h"

namespace strop {

/// The main file of a folder's tokenizer: tokenizer.json, or one that translation models and older encoders have
/// instead.
std::optional<std::filesystem::path> find_tokenizer(const std::filesystem::path& folder);

/// Reads such a file, Marian's target.spm or a GGUF file, with the files beside it. Any other name is taken for a
/// tokenizer.json.
TokenizerFile read_any_tokenizer(const std::filesystem::path& main_file);

}  // namespace strop

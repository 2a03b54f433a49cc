#pragma once

#include <filesystem>
#include <string>

#include "tokenizer/tokenizer_file.h"

namespace strop {

/// Whether a GGUF file holds a vocabulary.
bool has_gguf_tokenizer(const std::filesystem::path& path);

/// The tokenizer that the file was converted from. GGUF names its steps by a short string.
TokenizerFile read_gguf_tokenizer(const std::filesystem::path& path);

/// The same as the text of a tokenizer.json.
std::string gguf_tokenizer_json(const std::filesystem::path& path);

}  // namespace strop

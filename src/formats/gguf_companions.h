#pragma once

#include <filesystem>
#include <string_view>

#include "base/json.h"
#include "formats/gguf_file.h"

// The JSON files that lie beside a model's weights, and what stands for them in a GGUF file.
namespace strop {

/// The tokenizer_config.json of a folder or a GGUF file; null if it has none.
Json read_tokenizer_config(const std::filesystem::path& model);

/// Each is null if the file has no tokenizer.
Json gguf_tokenizer_config(const GgufHeader& header);
Json gguf_generation_config(const GgufHeader& header);

/// The values of tokenizer.ggml.token_type.
enum class GgufTokenType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

/// A GGUF file's tokens. It points into the file.
struct GgufVocabulary {
  explicit GgufVocabulary(const GgufHeader& header);

  /// The id under tokenizer.ggml.ROLE_token_id, or -1.
  int id_for(std::string_view role) const;

  Json metadata;
  std::vector<std::string_view> tokens;
  std::vector<GgufTokenType> types;
};

}  // namespace strop

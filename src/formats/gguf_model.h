#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/mapped_file.h"
#include "formats/tensor.h"

namespace strop {

/// The Hugging Face checkpoint that a GGUF file was converted from, as far as the file tells.
struct GgufModel {
  Json config;
  Json generation_config;
  TensorMap stored;   ///< as the files name them
  TensorMap tensors;  ///< under the original names, in the original shapes and order
};

/// Maps all parts of a model into `files`, starting from its first.
GgufModel read_gguf_model(const std::filesystem::path& first_part, MappedFiles& files);

/// The config.json for a file's metadata. Some settings show only in which tensors there are.
Json gguf_config(const Json& metadata, const TensorMap& stored, const std::string& file);

/// Undoes what llama.cpp's converter does to tensors. Refuses one that the architecture has no use for.
TensorMap restore_gguf_tensors(const Json& config, TensorMap stored);

}  // namespace strop

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"
#include "formats/checkpoint.h"

// What goes into a quantised folder besides its weights.
namespace strop::shrink {

struct Companions {
  std::size_t bytes = 0;
  /// Those that can change a result, which are all but the licence files. They are sorted and relative to the folder.
  std::vector<std::string> checked;
};

/// Copies the tokenizer, template, generation and licence files.
Companions copy_companions(const Checkpoint& checkpoint, const std::filesystem::path& to);

/// The original config.json with the entry that marks the folder as quantised. `kv` is its default KV cache.
std::string quantized_config(const Json& original, const std::string& kv, const char* calibration, std::size_t tokens);

}  // namespace strop::shrink

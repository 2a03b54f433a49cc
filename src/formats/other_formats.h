#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// Models that people have and Strop does not read. Each function throws an Error that names the format and the
// remedy, or returns if it recognises nothing.

namespace strop {

/// By the first bytes of a file.
void refuse_other_format(std::string_view content, const std::string& file);
/// By the names in a folder or repository that has no safetensors weights.
void refuse_other_weights(const std::vector<std::string>& names, const std::string& where);
/// By config.json.
void refuse_quantized(const Json& config);

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
/// For a folder or repository that has that file, whether or not it also has the base model's weights.
[[noreturn]] void refuse_adapter(const std::string& where);

}  // namespace strop

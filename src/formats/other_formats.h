#pragma once

#include <string>
#include <string_view>
#include <vector>

// Models that people have and Strop does not read. Each function throws an Error that names the format and the
// remedy, or returns if it recognises nothing.

namespace strop {

/// By the first bytes of a file.
void refuse_other_format(std::string_view content, const std::string& file);
/// By the names in a folder or repository that has no safetensors weights.
void refuse_other_weights(const std::vector<std::string>& names, const std::string& where);

}  // namespace strop

#pragma once

#include <span>
#include <string>
#include <vector>

namespace strop {

/// The inputs in their order, with each folder replaced by the files in and below it, sorted by name. A folder's
/// hidden entries, its README and LICENSE, and the stores in it are left out. Throws Error for an input that is
/// missing.
std::vector<std::string> corpus_files(std::span<const std::string> inputs);

}  // namespace strop

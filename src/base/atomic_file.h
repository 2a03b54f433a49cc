#pragma once

#include <filesystem>
#include <string_view>

namespace strop {

/// Replaces a file, and creates the folders above it. A reader, even after a crash, finds the old content or the new.
void write_atomically(const std::filesystem::path& path, std::string_view content);

}  // namespace strop

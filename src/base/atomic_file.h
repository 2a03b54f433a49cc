#pragma once

#include <filesystem>
#include <string_view>

namespace strop {

/// Replaces a file, and creates the folders above it. A reader, even after a crash, finds the old content or the new.
void write_atomically(const std::filesystem::path& path, std::string_view content);

/// Makes a rename durable. Some file systems cannot sync a folder, and the file is whole either way.
void sync_folder(const std::filesystem::path& folder);

}  // namespace strop

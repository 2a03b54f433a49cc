#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/file_steps.h"

namespace strop::store {

constexpr std::size_t kPage = 4096;

File open_shard(const std::filesystem::path& path);
/// Reads if that needs no wait. Otherwise it asks the disk for those bytes and returns false.
bool read_or_request(const File& file, std::uint64_t offset, std::span<std::byte> out);

/// Keeps other writers out of a folder. The system releases it if the process dies.
class FolderLock {
 public:
  static constexpr const char* kName = ".strop-lock";

  explicit FolderLock(const std::filesystem::path& folder);

 private:
  LockedEntry file_;
};

/// Absolute, so that a change of the working folder does not matter, and with no slash at the end.
std::filesystem::path full_path(const std::filesystem::path& path);

}  // namespace strop::store

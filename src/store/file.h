#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/file_steps.h"

namespace strop::store {

constexpr std::size_t kPage = 4096;

/// A regular file that is read with pread: unlike a map, that adds nothing to the process's resident memory and turns
/// a disk's failure into an Error instead of a signal.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Reads if that needs no wait. Otherwise it asks the disk for those bytes and returns false.
  bool read_or_request(std::uint64_t offset, std::span<std::byte> out) const;
  void disable_read_ahead() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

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
